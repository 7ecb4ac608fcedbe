"""Write the commands that fix a fault, for the case's system and the tool that made its environment."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from envgen.diagnosis.case import Case
from envgen.diagnosis.cures import Cure, cure_of, joined, with_cure
from envgen.errors import EnvgenError
from envgen.host.conda import find_conda
from envgen.matrix.builds import PYPI, Build
from envgen.resolve import rules
from envgen.resolve.candidate import Candidate
from envgen.resolve.conda_specs import spec_name
from envgen.resolve.constraints import parse_request
from envgen.resolve.plan import resolve
from envgen.resolve.ranking import Preferences
from envgen.resolve.request import Request
from envgen.session.allowed_sources import SourceOverrides, allowed_sources
from envgen.sources import config
from envgen.text import shell_quote
from envgen.versions import release_of, series, version_tuple


def command(case: Case, *words: str | Path) -> str:
    """Return a command line, quoted for the shell of the case's machine."""
    is_windows = case.host.os == "windows"
    return " ".join(shell_quote(str(word), is_windows) for word in words)


def steps(heading: str, *commands: str) -> str:
    """Return a heading with indented commands below it."""
    text = "\n  ".join([heading, *commands])
    cures = list(filter(None, map(cure_of, commands)))
    return with_cure(text, joined(cures)) if len(cures) == len(commands) else text


def pip(case: Case, action: str, *arguments: str) -> str:
    """Return the `pip` or `uv pip` command that does `action` in the environment."""
    python = case.env.python.executable or "python"
    if case.env.installer == "uv":
        text = command(case, "uv", "pip", action, "--python", python, *arguments)
    else:
        text = command(case, python, "-m", "pip", action, *(["-y"] if action == "uninstall" else []), *arguments)
    cure = _cure_of_pip(action, arguments)
    return with_cure(text, cure) if cure else text


def _cure_of_pip(action: str, arguments: Sequence[str]) -> Cure | None:
    requirements = tuple(word for word in arguments if not word.startswith("-") and "://" not in word)
    names = tuple(map(spec_name, requirements))
    if "--no-build-isolation" in arguments:
        return None
    if action == "uninstall":
        return Cure(remove=names)
    if "--upgrade" in arguments:
        return Cure(upgrade=names)
    return Cure(install=requirements, remove=names if "--force-reinstall" in arguments else ())


def is_from_conda(case: Case, name: str) -> bool:
    """Return whether conda installed the package, and pip has not replaced it since.

    conda's record stays when pip replaces a package, and conda then finds nothing to do.
    """
    conda = case.env.conda.get(name)
    if conda is None:
        return False
    wheel = case.env.packages.get(name)
    return wheel is None or release_of(wheel.version) == release_of(conda.version)


def install(case: Case, name: str, specifier: str, *pip_options: str) -> str:
    """Return how to install another version of a package, with the tool that installed it.

    An environment that envgen made goes back to its lock instead.
    """
    env = case.env
    if env.record:
        return _restore_lock(case)
    if not is_from_conda(case, name):
        return steps("Run:", pip(case, "install", name + specifier, *pip_options))
    conda = find_conda() if case.machine.is_local else None
    words: list[str | Path] = [conda.command if conda else "conda", "install"]
    if env.prefix:
        words += ["--prefix", env.prefix]
    return steps("Run:", with_cure(command(case, *words, name + specifier), Cure(install=(name + specifier,))))


def upgrade(case: Case, name: str) -> str:
    """Return how to move to the newest release of a package."""
    if case.env.record:
        return steps("Run:", _envgen_command(case, "update"))
    return steps("Run:", pip(case, "install", "--upgrade", name))


def add(case: Case, *requirements: str) -> str:
    """Return the command that installs packages. In an environment that envgen made, it changes the lock too."""
    if case.env.record:
        return f"{_envgen_command(case, 'add')} {command(case, *requirements)}"
    return pip(case, "install", *requirements)


def index_options(case: Case) -> tuple[str, ...]:
    """Return pip's options for fetching a wheel of the installed torch's variant."""
    if case.build is None or case.env.installer == "conda":
        return ()
    return _index_options_for(case.build)


def _index_options_for(build: Build) -> tuple[str, ...]:
    if build.source == PYPI:
        return ()
    return ("--index-url", config.index_of(build))


def _envgen_command(case: Case, subcommand: str) -> str:
    """Return the command line that runs a subcommand on an environment that envgen made."""
    record = case.env.record
    assert record and case.env.prefix
    words: list[str | Path] = ["envgen", subcommand, "--name", record.name]
    parent = Path(record.project).parent
    if parent != Path.cwd() / "environments":
        words += ["--dir", parent]
    return command(case, *words, "--prefix", case.env.prefix)


def _restore_lock(case: Case) -> str:
    return steps("Go back to the lock:", _envgen_command(case, "create"))


def nearest_working_build(case: Case) -> Candidate | None:
    """Return the build that runs on the machine and changes the least.

    It keeps the Python if it can, and then takes the nearest release.
    """
    pythons: list[str | None] = [None]
    if case.env.python.version:
        pythons.insert(0, series(case.env.python.version))

    sources = allowed_sources(Request("pip"), SourceOverrides(), Path.cwd())
    candidates = []
    for python in pythons:
        with suppress(EnvgenError):
            request = Request("pip", python, packages=case.installed_companions)
            constraints = parse_request(request, case.host.platform, case.matrix)
            plan = resolve([case.host], constraints, Preferences(), case.matrix)
            within_reach = [build for build in plan.ranked if build.source in sources]
            candidates.append(plan.candidate(nearest_build(case, within_reach or plan.ranked)))
    # Another Python is worth it only to avoid a risky build.
    return min(candidates, key=lambda candidate: _is_risky(case, candidate.build), default=None)


def nearest_build(case: Case, builds: Sequence[Build]) -> Build:
    """Return the build that changes the least. Of two that are as near, the earlier one counts."""
    return min(builds, key=lambda build: _distance(case, build))


def _is_risky(case: Case, build: Build) -> bool:
    """Return whether the build has a known hazard on the machine, or a CUDA older than its GPU."""
    if rules.hazards(build, case.host, case.matrix):
        return True
    return bool(rules.predated_gpus(build, case.host, case.matrix))


def _distance(case: Case, build: Build) -> tuple[bool, bool, int, bool]:
    """Return a sort key: safe builds first, then those that suit the packages, then the nearest."""
    all_series = list(dict.fromkeys(map(series, case.matrix.releases)))
    installed = case.build
    start = len(all_series)
    if installed and series(installed.torch) in all_series:
        start = all_series.index(series(installed.torch))

    breaks_packages = any(case.exceeded_caps(build))
    series_apart = abs(all_series.index(series(build.torch)) - start)
    changes_release = installed is None or build.torch != installed.torch
    return _is_risky(case, build), breaks_packages, series_apart, changes_release


def rebuild(case: Case, same_build: bool = False) -> str:
    """Return how to get an environment that works and has the user's other packages.

    An environment that envgen did not make is mended in place, unless it needs another Python.
    """
    if record := case.env.record:
        was_swapped = case.build and case.build.label != record.lock.build.label
        if same_build or was_swapped:
            return _restore_lock(case)
        return steps("Move to a build that runs here:", _envgen_command(case, "update"))
    can_mend = bool(case.env.prefix and case.env.python.executable and not case.env.python.failure)
    if same_build:
        text = steps("Create a new environment with the same packages:", *_copy_commands(case))
        return with_cure(text, Cure(torch=True)) if can_mend else text

    candidate = nearest_working_build(case)
    if candidate is None:
        return "No build of PyTorch can use this machine's GPU as it is; `envgen plan` says what would have to change."
    copy = _copy_commands(case, *_import_flags(case, candidate))
    if not can_mend or candidate.python != series(case.env.python.version or ""):
        return steps(f"Create a new environment with the same packages and torch {candidate.build.label}:", *copy)
    fix = command(case, "envgen", "doctor", "--fix", "--prefix", case.env.prefix or "", *case.machine.flags)
    in_place = steps(f"Put torch {candidate.build.label} into this environment:", fix)
    return with_cure(steps(f"{in_place}\nOr create a new environment with the same packages:", *copy), Cure(torch=True))


def _import_flags(case: Case, candidate: Candidate) -> list[str]:
    """Return the flags that make `envgen import` move to the candidate."""
    # Without the tag, the import would keep a CPU build for the CPU.
    torch = candidate.build.torch if case.cuda_build else candidate.build.label
    flags = ["--torch", torch]
    installed_python = series(case.env.python.version or candidate.python)
    if version_tuple(candidate.python) != version_tuple(installed_python):
        flags += ["--python", candidate.python]
    return flags


def _copy_commands(case: Case, *import_flags: str) -> tuple[str, str]:
    """Return the commands that import the environment and create a new one from it."""
    name = _name_for_copy(case.env.prefix)
    prefix = case.env.prefix or "ENVIRONMENT"
    return (
        command(case, "envgen", "import", "--prefix", prefix, "--name", name, *import_flags),
        command(case, "envgen", "create", "--name", name, *case.machine.flags),
    )


def _name_for_copy(prefix: Path | None) -> str:
    if prefix is None:
        name = "torch"
    elif prefix.name.lstrip(".") in ("venv", "env"):
        # The project's name says more than `.venv`.
        name = prefix.parent.name
    else:
        name = prefix.name
    words = re.findall(r"[A-Za-z0-9_]+", name[:40])
    return "-".join([*words, "fixed"])


def replace_in_place(case: Case) -> str:
    """Return how to replace a CPU build without a new environment, or an empty string if that fails.

    It works for a CPU build from a wheel, which leaves no CUDA libraries behind.
    """
    env = case.env
    if env.record or env.installer == "conda":
        return ""
    candidate = nearest_working_build(case)
    if candidate is None or candidate.python != series(env.python.version or ""):
        return ""
    return steps(
        "\nOr replace torch by hand:",
        pip(case, "uninstall", *candidate.versions),
        pip(case, "install", *map(str, candidate.pins), *_index_options_for(candidate.build)),
    )


def unset(case: Case, variable: str) -> str:
    """Return how to unset an environment variable in the shells of the case's machine."""
    if case.host.os == "windows":
        return f"`set {variable}=` in cmd, or `$env:{variable} = $null` in PowerShell"
    return f"`unset {variable}`"
