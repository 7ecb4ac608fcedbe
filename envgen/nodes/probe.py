"""Running the probe on one node, and reading what it sends back."""

from __future__ import annotations

import json
import math
import os
import queue
import shlex
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import IO

import msgspec
from msgspec import Struct

from envgen.errors import NodeUnreachable, redact
from envgen.host import driver
from envgen.host.jetson import BOARD_FILES
from envgen.host.libraries import nvml_fallbacks
from envgen.host.local import Surroundings, detect_machine, read_machine
from envgen.host.model import Detection
from envgen.host.other_gpus import BusFacts
from envgen.host.system import system_from
from envgen.nodes.model import Node
from envgen.progress import Progress
from envgen.system.paths import shipped
from envgen.system.process import GRACE_SECONDS, ChildProcesses, end_processes

#: For a survey, in which no node may hold up the rest. It covers the wait for a busy node, and a slow driver.
SURVEY_SECONDS = 240.0
_MARK = "@envgen "
_LONGEST_LINE = 2**20
_NEW_ENOUGH = "import sys; sys.exit(sys.version_info < (3, 6))"
#: What the launched script prints if it finds no Python that is new enough.
_NO_PYTHON_MARK = "envgen-no-python"


class ProbeFailed(NodeUnreachable):
    """The probe could not be run on a node. `reason` says why, without naming the node."""

    def __init__(self, node: Node, reason: str, remedy: str | None = None) -> None:
        self.reason = redact(f"{reason.rstrip('.')}.")
        super().__init__(f"Cannot run on {node}: {self.reason}", remedy or node.remedy)


class NodeFacts(Struct, frozen=True):
    """What the probe reports about a node."""

    name: str
    platform: str
    kernel: str
    nvml: driver.Output
    #: The answers to `driver.SMI_QUERIES`; none if NVML sufficed or there is no nvidia-smi.
    smi: tuple[driver.Output, ...]
    #: Those of the paths asked about that the node sees.
    seen: tuple[str, ...]
    card: bool = False
    libc: str | None = None
    bus: BusFacts = BusFacts()
    #: The texts of a Jetson's BOARD_FILES.
    board: tuple[str, str, str] = ("", "", "")

    def detect(self) -> Detection:
        """Return the node as a host. Raises DriverBroken, as detecting this machine does."""
        answers = dict(zip(driver.SMI_QUERIES, self.smi, strict=False))
        host = system_from(self.platform, self.libc, self.kernel)

        def read_nvidia() -> Detection:
            return read_machine(
                host, lambda: driver.read_driver(self.nvml, answers.get), lambda: Surroundings(card=self.card)
            )

        return detect_machine(host, self.board, read_nvidia, lambda: self.bus)


class RemoteJob(Struct, frozen=True):
    """A verification to run after the detection, in the same job."""

    script: str
    #: It finds the script as verify.py.
    command: tuple[str, ...]
    #: Each with whether it goes before the node's own value, as for PATH, or replaces that.
    variables: dict[str, tuple[str, bool]]
    unset: tuple[str, ...]
    #: For a build of AMD's or Intel's kind, the PCI vendor and device ids of the GPUs that torch must see.
    gpu_ids: tuple[tuple[str, str], ...] = ()


class _Message(Struct, frozen=True):
    """One message of the probe: the facts, a line of the job's output, or the end."""

    facts: NodeFacts | None = None
    line: str | None = None
    finished: bool = False


class _Transcript:
    """What has come back from a node so far."""

    def __init__(self, progress: Progress, on_line: Callable[[str], None]) -> None:
        self._progress = progress
        self._on_line = on_line
        self.facts: NodeFacts | None = None
        self.is_finished = False
        #: The last lines that did not come from the probe. They explain a failure.
        self.other_lines: deque[str] = deque(maxlen=3)

    def add(self, message: _Message | str) -> None:
        if isinstance(message, str):
            self.other_lines.append(message[:200])
            if message.startswith("srun: job"):
                self._progress.step("Slurm", message.removeprefix("srun: "))
            return
        self.facts = message.facts or self.facts
        self.is_finished = message.finished
        if message.line is not None:
            self._on_line(message.line)


def run_probe(
    node: Node,
    progress: Progress,
    paths: Sequence[str] = (),
    work: RemoteJob | None = None,
    on_line: Callable[[str], None] = lambda _: None,
    seconds: float | None = None,
    launchers: ChildProcesses | None = None,
) -> NodeFacts:
    """Run the probe on a node, and return what it reports. Raises ProbeFailed.

    `on_line` gets the output of `work`. Without `seconds`, a job waits in the queue for as long as it takes.
    The launcher is started as one of `launchers`, so that another thread can end it.
    """
    if node.fault:
        raise ProbeFailed(node, node.fault)
    program = _probe_program(paths, work)
    transcript = _Transcript(progress, on_line)
    launchers = launchers or ChildProcesses()
    deadline = time.monotonic() + (seconds or math.inf)
    try:
        child = launchers.start(_command(node))
    except OSError as error:
        raise ProbeFailed(node, f"{node.launcher[0]}: {error.strerror}") from error
    try:
        for message in _converse(child, program, deadline):
            transcript.add(message)
        timed_out = time.monotonic() >= deadline
    finally:
        end_processes(child)

    if transcript.facts and transcript.is_finished:
        return transcript.facts
    if timed_out:
        raise ProbeFailed(node, f"no answer within {seconds:g} seconds")
    output = " ".join(transcript.other_lines)
    if _NO_PYTHON_MARK in output:
        remedy = "Load a Python module in the node's login script."
        raise ProbeFailed(node, "it has no Python 3.6 or newer", remedy)
    raise ProbeFailed(node, output or f"{node.launcher[0]} ended with status {child.returncode}")


def _probe_program(paths: Sequence[str], work: RemoteJob | None) -> str:
    """Return the probe's source, followed by the call that gives it its job."""
    job = {
        "mark": _MARK,
        "patience": driver.TIMEOUT,
        "nvml": _nvml_program(),
        "smi": driver.SMI_QUERIES,
        "nvml_fallbacks": nvml_fallbacks(),
        "board_files": [f"/{name}" for name in BOARD_FILES],
        "paths": list(paths),
        "verify": msgspec.to_builtins(work),
    }
    source = (shipped("templates") / "probe.py").read_text("ascii")
    return source + f"\nmain(json.loads({json.dumps(job)!a}))\n"


def _converse(child: subprocess.Popen[bytes], program: str, deadline: float) -> Iterator[_Message | str]:
    """Send the program to the launcher, and yield its output until it ends or the deadline passes.

    Threads use and close the pipes, which a process that the launcher started may hold open for ever.
    """
    received: queue.Queue[_Message | str | None] = queue.Queue(64)

    def feed() -> None:
        assert child.stdin
        with suppress(OSError), child.stdin:
            child.stdin.write(program.encode("ascii"))

    def listen() -> None:
        assert child.stdout
        with suppress(OSError), child.stdout:
            for message in _messages(child.stdout):
                received.put(message)
        child.wait()
        received.put(None)

    for task in (feed, listen):
        threading.Thread(target=task, daemon=True).start()
    while time.monotonic() < deadline:
        has_exited = child.poll() is not None
        try:
            message = received.get(timeout=GRACE_SECONDS if has_exited else 0.1)
        except queue.Empty:
            if has_exited:
                return
            continue
        if message is None:
            return
        yield message


def _messages(stream: IO[bytes]) -> Iterator[_Message | str]:
    """Yield the probe's messages, and the lines that anything else prints."""
    text = ""
    while line := stream.readline(_LONGEST_LINE).decode(errors="replace"):
        # srun --label puts the task's number first.
        _, marked, part = line.rstrip().removesuffix("|").partition(_MARK)
        text = text[:_LONGEST_LINE] + part
        if marked and not part:
            with suppress(msgspec.DecodeError):
                yield msgspec.json.decode(text, type=_Message)
            text = ""
        elif not marked and line.strip():
            yield line.strip()


def _command(node: Node) -> list[str]:
    """Return the command that starts a Python on the node, which reads its program from standard input.

    The script is one line without `!`, so that a login shell of any family passes it on.
    """
    # RHEL 8 has only the third. This machine's own may lie on a shared file system.
    pythons = shlex.join(["python3", "python", "/usr/libexec/platform-python", os.fspath(sys.executable)])
    script = (
        f'for p in {pythons}; do "$p" -I -c "{_NEW_ENOUGH}" </dev/null 2>/dev/null && exec "$p" -I -; done; '
        f"echo {_NO_PYTHON_MARK}"
    )
    command = ["sh", "-c", script]
    if node.through_shell:
        return [*node.launcher, shlex.join(command)]
    return [*node.launcher, *command]


@cache
def _nvml_program() -> str:
    """Return the source of envgen's NVML child, with the one-file library that it imports."""
    library = find_spec("pynvml")
    child = find_spec("envgen.host.nvml_child")
    assert library and library.origin and child and child.origin
    return (
        "import sys, types\nsys.modules['pynvml'] = types.ModuleType('pynvml')\n"
        f"exec({Path(library.origin).read_text('utf-8')!a}, vars(sys.modules['pynvml']))\n"
        + Path(child.origin).read_text("ascii")
    )
