"""Reading what uv prints. No other module looks into its messages."""

from __future__ import annotations

import re

from msgspec import Struct

from envgen.errors import LockFailed, redact
from envgen.system.space import says_disk_is_full

#: A file-size limit ends uv by the signal SIGXFSZ, without a message.
_FILE_TOO_LARGE = -25
_ERROR_START = re.compile(r"^\s*(error:|\u00d7|x )", re.MULTILINE)
_FRAME = re.compile(r"^[\s\u00d7\u2500-\u257f\u25b6]*(error: |cause: )?")
#: The rest of a hint, which names settings that envgen does not read.
_SETTINGS_HINT = re.compile(r"(?s)\[tool\.uv\.extra-build-dependencies\].*?`--no-build-isolation`\.")
#: A requirement's marker, as uv writes it between the name and the specifier.
_MARKER = re.compile(r"(?<=[\w\]])\{[^{}]*\}")
_FAILED_BUILD = re.compile(r"Failed to (?:download and )?build `([A-Za-z0-9][\w.-]*)(?:==| @ )")
_WRONG_PYTHON = re.compile(r"matching Python \w+ tag|Python version \(")
#: From a failed build's output to what it lacks. An upper bound admits the last releases that had it.
_MISSING_BUILD_DEPENDENCIES = {
    r"No module named '?pkg_resources|canonicalize_version\(\)|Invalid dash-separated": "setuptools<66",
    r"use_2to3|extras_require' must": "setuptools<58",
    r"cannot import name '?Feature\b": "setuptools<46",
    r"No module named '?pip\b": "pip",
    r"No module named '?numpy|numpy/arrayobject\.h": "numpy",
    r"No module named '?Cython|cython_sources": "cython<3",
    r"invalid command 'bdist_wheel'": "wheel",
}


class SolveReport(Struct, frozen=True):
    """What uv says of a solve that failed."""

    #: The words of its error, among which are the packages and requirements that it blames.
    terms: tuple[str, ...] = ()
    has_unknown_package: bool = False
    blames_python: bool = False
    #: The name of the package that it could not build, if any.
    failed_build: str | None = None

    @property
    def words(self) -> set[str]:
        """The names in the error, without their extras and versions."""
        return {name[0].rstrip(".") for term in self.terms if (name := re.match(r"[\w.-]+", term.lstrip("`(")))}

    def mentions(self, name: str) -> bool:
        """Return whether the error has the name, alone or as part of another."""
        return any(name in term for term in self.terms)

    def names(self, package: str) -> bool:
        """Return whether the error quotes a version or a bound of the package."""
        return any(re.match(rf"{re.escape(package)}(\[.*\])?[<>=!~]", term) for term in self.terms)

    def blames(self, package: str, specifier: str) -> bool:
        """Return whether the error quotes this specifier of the package."""
        first_clause = re.escape(specifier.partition(",")[0])
        pattern = re.compile(rf"(?<![\w-]){package}\S*{first_clause}(?!\.?\d)")
        return any(pattern.search(term) for term in self.terms)


class SolveFailed(LockFailed):
    """uv could not solve the requirements."""

    def __init__(self, message: str, remedy: str, report: SolveReport) -> None:
        super().__init__(message, remedy)
        self.report = report


class NoSolution(SolveFailed):
    """The requirements conflict, as opposed to a source or a build failing."""


class Outcome(Struct, frozen=True):
    """The exit status, standard output and standard error of one run of uv."""

    status: int
    output: str
    messages: str

    @property
    def complaint(self) -> str:
        """uv's error, without the progress lines before it or the frame around it."""
        start = _ERROR_START.search(self.messages)
        text = self.messages[start.start() :] if start else self.messages
        lines = []
        for framed_line in _SETTINGS_HINT.sub("", text).splitlines():
            line = _FRAME.sub("", framed_line)
            if line and not line.startswith(("hint:", "help:")):
                lines.append(line)
        if len(lines) > 30:
            lines = [*lines[:10], "...", *lines[-20:]]
        return redact("\n".join(lines)) or f"uv ended with status {self.status}"

    @property
    def solve_report(self) -> SolveReport:
        complaint = _MARKER.sub("", self.complaint)
        return SolveReport(
            terms=tuple(complaint.split()),
            has_unknown_package="not found in the package registry" in complaint,
            blames_python=bool(_WRONG_PYTHON.search(complaint)),
            failed_build=self.failed_build,
        )

    @property
    def is_conflict(self) -> bool:
        return "No solution found" in self.messages

    @property
    def is_disk_full(self) -> bool:
        return says_disk_is_full(self.complaint) or self.status == _FILE_TOO_LARGE

    @property
    def is_hash_mismatch(self) -> bool:
        return "Hash mismatch" in self.complaint

    @property
    def is_download_failure(self) -> bool:
        complaint = self.complaint
        if re.search(r"and build|Git operation", complaint):
            return False
        return bool(re.search(r"Failed to (fetch|download)", complaint))

    @property
    def is_cache_damaged(self) -> bool:
        """Whether it failed as it does when an unpacked wheel in its cache has lost its metadata."""
        pattern = r"Failed to (install:|read|parse)|archive-v\d"
        return bool(self.status and re.search(pattern, self.messages))

    @property
    def is_cache_path_unusable(self) -> bool:
        """Whether it failed because its cache directory cannot be put on PATH."""
        return bool(self.status) and "Failed to build PATH" in self.messages

    @property
    def failed_build(self) -> str | None:
        """The package that it could not build, if any."""
        match = _FAILED_BUILD.search(self.messages)
        return match[1] if match else None

    @property
    def build_lacks_torch(self) -> bool:
        return bool(re.search(r"No module named '?torch\b", self.messages))

    @property
    def missing_build_dependencies(self) -> list[str]:
        """The requirements that are known to fix the failed build."""
        return [
            requirement
            for pattern, requirement in _MISSING_BUILD_DEPENDENCIES.items()
            if re.search(pattern, self.messages)
        ]


def build_announcement(line: str) -> str | None:
    """Return `Building NAME` if this line of uv's says that a build has started."""
    if line.startswith("Building "):
        return line.partition(" @ ")[0]
    return None
