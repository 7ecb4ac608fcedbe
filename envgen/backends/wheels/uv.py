"""Running uv with pip's network settings, and with none of its own index settings."""

from __future__ import annotations

import os
import re
import ssl
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from envgen.backends.wheels.uv_output import NoSolution, Outcome, SolveFailed
from envgen.config import chosen_cache_dir
from envgen.errors import FULL_DISK_REMEDY, EnvgenError, InstallFailed, SourceFailed
from envgen.sources.config import Network

# Any other of uv's variables could change what is locked or installed.
_KEPT_VARIABLES = re.compile(r"UV_(CACHE_DIR|LINK_MODE|COMPILE_BYTECODE|HTTP_.*|CONCURRENT_.*|LOCK_TIMEOUT)")

#: Not `uv`, which in ~/.cache is the one that other tools share.
OWN_UV_CACHE = "envgen-uv"


def run_uv(
    arguments: Sequence[str],
    network: Network,
    variables: Mapping[str, str] | None = None,
    stdin: str = "",
    on_message: Callable[[str], None] = lambda _: None,
    cwd: str | None = None,
) -> Outcome:
    """Run uv, and pass each line of its standard error to `on_message`.

    URLs go in `variables` or `stdin`, never in `arguments`, which every user can read.
    """
    from uv import find_uv_bin

    environment = _variables(network, variables or {})
    output: list[bytes] = []
    messages: list[str] = []
    with subprocess.Popen(
        [find_uv_bin(), *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environment,
        cwd=cwd,
    ) as child:

        def feed_and_read() -> None:
            assert child.stdin and child.stdout
            with suppress(OSError), child.stdin:
                child.stdin.write(stdin.encode())
            with suppress(ValueError):
                output.append(child.stdout.read())

        reader = threading.Thread(target=feed_and_read, daemon=True)
        reader.start()
        try:
            for line in child.stderr or ():
                messages.append(line.decode(errors="replace"))
                on_message(messages[-1].strip())
            child.wait()
            reader.join()
        finally:
            child.kill()
    return Outcome(child.returncode, b"".join(output).decode(errors="replace"), "".join(messages))


def _variables(network: Network, extra: Mapping[str, str]) -> dict[str, str]:
    """Return uv's environment: this process's, less uv's own settings, with envgen's and `extra`."""
    variables = {}
    for name, value in os.environ.items():
        if not name.startswith("UV_") or _KEPT_VARIABLES.fullmatch(name):
            variables[name] = value
    variables.update(UV_NO_CONFIG="1", UV_PYTHON_DOWNLOADS="never")
    variables.update(UV_NO_PROGRESS="1", UV_NO_WRAP="1", NO_COLOR="1")
    variables.pop("FORCE_COLOR", None)
    if variables.get("UV_LINK_MODE") == "symlink":
        # An edit would go straight into the cache, and cleaning the cache would empty the environment.
        del variables["UV_LINK_MODE"]
    if cache_directory := chosen_cache_dir():
        variables.setdefault("UV_CACHE_DIR", str(cache_directory / OWN_UV_CACHE))
    variables.setdefault("UV_HTTP_TIMEOUT", str(max(1, round(network.timeout))))
    variables.update(network_variables(network), GIT_TERMINAL_PROMPT="0")
    if not network.cert and _has_system_certificates():
        variables["UV_SYSTEM_CERTS"] = "1"
    if network.trusted_hosts:
        variables["UV_INSECURE_HOST"] = " ".join(network.trusted_hosts)
    return {**variables, **extra}


def _has_system_certificates() -> bool:
    return not sys.platform.startswith("linux") or bool(ssl.get_default_verify_paths().cafile)


def network_variables(network: Network) -> dict[str, str]:
    """Return pip's certificates and proxy, in the variables that uv and rattler read."""
    variables = {}
    if network.cert:
        variables["SSL_CERT_DIR" if Path(network.cert).is_dir() else "SSL_CERT_FILE"] = network.cert
    if network.client_cert:
        variables["SSL_CLIENT_CERT"] = network.client_cert
    if network.proxy:
        for name in ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"):
            variables[name] = network.proxy
    return variables


def uv_cache() -> Path:
    """Return the directory of the cache that uv uses when envgen runs it."""
    return Path(run_uv(["cache", "dir"], Network()).output.strip()).absolute()


@cache
def default_index() -> str:
    """Return PyPI's URL, as uv knows it."""
    arguments = ["pip", "compile", "-", "--emit-index-url", "--python", sys.executable]
    outcome = run_uv(arguments, Network())
    if outcome.status:
        # Its cache may be read-only. Without one it takes four times as long, since it must start Python.
        outcome = run_uv([*arguments, "--no-cache"], Network())
    match = re.search(r"^--index-url (\S+)", outcome.output, re.MULTILINE)
    if match is None:
        raise InstallFailed(f"uv does not run: {outcome.complaint}", "Install envgen again.")
    return match[1].rstrip("/")


def uv_error(outcome: Outcome, kind: Callable[[str, str], EnvgenError], what: str, remedy: str) -> EnvgenError:
    """Return the error for a failed run. `remedy` applies if neither disk nor network is to blame."""
    text = outcome.complaint
    if outcome.is_disk_full:
        return kind(f"{what}: the disk is full.", FULL_DISK_REMEDY)
    if outcome.is_hash_mismatch:
        return kind(
            f"{what}: a file is not the one that was locked.\n{text}",
            "The download was damaged, or the source serves other bytes. Try again, or use another --mirror.",
        )
    if outcome.is_download_failure:
        return SourceFailed(f"{what}.\n{text}", "Try again, check the network, or name a source with --mirror.")
    return kind(f"{what}.\n{text}", remedy)


def solve_failure(outcome: Outcome, what: str, remedy: str) -> EnvgenError:
    """Return the error for a failed solve, with uv's report in its fields."""
    kind = NoSolution if outcome.is_conflict else SolveFailed
    return uv_error(outcome, partial(kind, report=outcome.solve_report), what, remedy)
