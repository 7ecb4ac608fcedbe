"""The Python and the system that wheels are solved for."""

from __future__ import annotations

from collections.abc import Sequence

from envgen.host.model import Host
from envgen.matrix.builds import Build
from envgen.resolve.candidate import Candidate
from envgen.sources.tags import TargetPython
from envgen.versions import at_least, series, version_tuple

# uv solves only for these levels of glibc 2, and by default for this macOS.
_UV_GLIBCS = [f"2.{minor}" for minor in (17, 28, *range(31, 41))]
_UV_MACOS = "13.0"


def target_of(candidate: Candidate) -> TargetPython:
    return target_python(candidate.build, candidate.python, candidate.hosts)


def target_python(build: Build, python: str, hosts: Sequence[Host]) -> TargetPython:
    """Return the Python on the hosts' oldest system. An unknown one is the oldest that the build allows."""
    if build.os == "linux":
        return TargetPython(build.platform, python, _glibc_level(build, hosts))
    if build.os == "macos":
        assumed = max(build.macos or "0", _UV_MACOS, key=version_tuple)
        oldest = min((host.macos or assumed for host in hosts), key=version_tuple)
        return TargetPython(build.platform, python, series(f"{oldest}.0"))
    return TargetPython(build.platform, python, None)


def _glibc_level(build: Build, hosts: Sequence[Host]) -> str:
    assumed = build.glibc or _UV_GLIBCS[0]
    oldest = min((host.glibc or assumed for host in hosts), key=version_tuple)
    for level in reversed(_UV_GLIBCS):
        if at_least(oldest, level):
            return level
    return _UV_GLIBCS[0]


def uv_target(target: TargetPython) -> tuple[list[str], dict[str, str]]:
    """Return the options and the variables that make uv solve for the target."""
    system, _, arch = target.platform.replace("arm64", "aarch64").partition("-")
    level = target.system or ""
    system_names = {
        "linux": f"manylinux_{level.replace('.', '_')}",
        "windows": "pc-windows-msvc",
        "macos": "apple-darwin",
    }
    python = target.python
    if python.count(".") != 2:
        # To uv, 3.6 means 3.6.0, which shuts out packages that need a later patch release.
        python += ".99"
    options = ["--python-platform", f"{arch}-{system_names[system]}", "--python-version", python]
    variables = {"MACOSX_DEPLOYMENT_TARGET": level} if system == "macos" else {}
    return options, variables
