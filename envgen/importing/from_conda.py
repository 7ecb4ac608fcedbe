"""Converting a conda entry: it stays a conda package, becomes a wheel, or is dropped."""

from __future__ import annotations

import re

from msgspec.structs import replace
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from envgen.errors import BadInput
from envgen.importing.draft import Certainty, Draft, DraftRequirement, variant_in
from envgen.importing.from_pip import LOCAL_REASON, OWN_CUDA_REASON, SYSTEM_MARKERS, convert_requirement
from envgen.importing.markers import holds, stays_unmarked
from envgen.importing.model import CondaEntry
from envgen.importing.ranges import overlap
from envgen.importing.secrets import without_token
from envgen.matrix.loading import load_matrix
from envgen.resolve.conda_specs import check_conda_package
from envgen.resolve.names import in_family, kind_of, pypi_name
from envgen.resolve.packages import normalise
from envgen.versions import is_dotted

#: The packages whose version is that of CUDA. The last three are often newer than the torch beside them.
_CUDA_VERSION_PACKAGES = {
    "pytorch-cuda": Certainty.PACKAGE,
    "cudatoolkit": Certainty.PACKAGE,
    "cuda-version": Certainty.PACKAGE,
    "cuda": Certainty.LEFTOVER,
    "cuda-toolkit": Certainty.LEFTOVER,
    "cudatoolkit-dev": Certainty.LEFTOVER,
}
_COMPILERS = ("cuda", "cuda-toolkit", "cudatoolkit-dev", "cuda-nvcc", "cuda-compiler", "nvcc_linux-64")
_PYTHON_BUILD = re.compile(r"py(\d|h[0-9a-f]|_)")


def convert_conda_entry(draft: Draft, entry: CondaEntry) -> None:
    """Add the entry to the draft in whatever form suits it, or report why it is dropped."""
    contents = draft.contents
    line = entry.line
    kind = kind_of(entry.name, draft.typed)
    # These become settings, and only a wheel can keep its marker.
    is_setting = entry.name in ("python", "cpuonly") or kind == "cuda"
    if is_setting and not holds(line, entry.marker):
        contents.note(line, "dropped", "it is for another system than Linux on x86-64, which the request follows")
    elif entry.name == "python":
        contents.python = line, str(_pip_specifier(draft, entry))
    elif entry.name == "cpuonly":
        draft.hint(Certainty.BUILD, line, "cpu")
    elif in_family(pypi_name(entry.name)):
        _convert_torch_family(draft, entry)
    elif kind == "cuda":
        _drop_cuda(draft, entry)
    elif kind in ("platform", "local"):
        contents.note(line, "dropped", LOCAL_REASON)
    else:
        _convert_package(draft, entry, kind)


def conda_packages(draft: Draft) -> tuple[str, ...]:
    """Return the request's conda specs. Call it once all pip entries are converted."""
    specs = []
    for name, entries in draft.conda.items():
        for entry, spec in entries:
            wheel = draft.requirements.get((name, ""))
            if wheel and (wheel.specifier or wheel.url) and _is_python_package(entry):
                _merge_with_wheel(draft, entry, wheel)
            else:
                specs.append(spec)
    return tuple(dict.fromkeys(specs))


def _merge_with_wheel(draft: Draft, entry: CondaEntry, wheel: DraftRequirement) -> None:
    """Make one wheel within both ranges of a package that both ask for, since pip leaves conda's only if it fits."""
    if not wheel.url:
        from_conda = _as_requirement(draft, entry)
        if from_conda.specifier and overlap(from_conda.specifier, wheel.specifier):
            draft.add(replace(from_conda, name=wheel.name, marker=""))
            draft.contents.note(entry.line, "moved", "to packages, because pip asks for it too")
            return
    draft.contents.note(entry.line, "dropped", f"pip would install {wheel.text} over it")


def _convert_torch_family(draft: Draft, entry: CondaEntry) -> None:
    draft.hint(Certainty.BUILD, entry.line, variant_in(entry.build))
    if pypi_name(entry.name) == "torch" and "cpu" in entry.name + entry.build:
        draft.contents.note(entry.line, "noted", "the author had a CPU build; envgen still chooses one for your GPU")
    _move_to_wheels(draft, entry, "envgen chooses its build")


def _drop_cuda(draft: Draft, entry: CondaEntry) -> None:
    """Drop a part of CUDA, but remember which version it tells, and whether it is a compiler."""
    if entry.name in _CUDA_VERSION_PACKAGES and entry.version.startswith("="):
        variant = variant_in(f"cu{entry.version.lstrip('=')}")
        draft.hint(_CUDA_VERSION_PACKAGES[entry.name], entry.line, variant)
    draft.hint(Certainty.PACKAGE, entry.line, variant_in(entry.name))
    if entry.name in _COMPILERS and not draft.contents.exported:
        draft.compiler = entry.line
    draft.contents.note(entry.line, "dropped", OWN_CUDA_REASON)


def _convert_package(draft: Draft, entry: CondaEntry, kind: str) -> None:
    """Convert a package that is no part of Python, torch, CUDA or the author's system."""
    if _is_python_package(entry) and kind_of(pypi_name(entry.name)) in ("bound", "torch"):
        _move_to_wheels(draft, entry, "from conda it would bring a torch or a CUDA of its own")
    elif kind in SYSTEM_MARKERS:
        _move_to_wheels(draft, entry)
    elif draft.contents.exported:
        _convert_exported(draft, entry)
    elif draft.backend != "pip":
        _keep(draft, entry)
    elif _is_python_package(entry):
        _move_to_wheels(draft, entry, "the pip backend installs wheels")
    else:
        draft.contents.warn(entry.line, "dropped", "it is not a Python package; --backend conda-pip keeps it")


def _convert_exported(draft: Draft, entry: CondaEntry) -> None:
    """Convert a package from a list of everything that was installed, most of which nobody asked for."""
    kind = kind_of(entry.name)
    is_top_level = entry.transitive is False and kind != "system"
    was_asked_for = is_top_level or (kind == "program" and not entry.transitive)

    if entry.transitive is None and _is_python_package(entry):
        _move_to_wheels(draft, entry, "its build string is for the author's system and Python")
    elif was_asked_for and draft.backend != "pip":
        _keep(draft, entry)
    elif kind == "system" or entry.transitive:
        draft.contents.note(entry.line, "dropped", "a system library or tool; wheels bring those that they need")
    else:
        draft.contents.note(entry.line, "dropped", "not a Python package; if you need it, use `envgen add --conda`")


def _is_python_package(entry: CondaEntry) -> bool:
    if kind_of(entry.name) == "conda-only":
        return False
    if entry.build and "*" not in entry.build:
        return bool(_PYTHON_BUILD.search(entry.build)) or kind_of(entry.name) == "python"
    return kind_of(entry.name, typed=True) not in ("system", "program")


def _keep(draft: Draft, entry: CondaEntry) -> None:
    """Keep the entry as a conda package, without its build string, its marker, or a channel's URL."""
    contents = draft.contents
    has_channel_name = re.fullmatch(r"\w[\w./-]*", entry.channel) and without_token(entry.channel) == entry.channel
    spec = entry.name + entry.version
    if has_channel_name:
        spec = f"{entry.channel}::{spec}"
    try:
        check_conda_package(spec, load_matrix())
    except BadInput as error:
        raise entry.line.error("is not a conda package", error.remedy) from error

    if entry.marker and not stays_unmarked(contents, entry.line, entry.marker, "a conda package"):
        return
    if entry.build:
        contents.note(entry.line, "changed", "its build string is left out, because it is for one system")
    if entry.channel and not has_channel_name:
        contents.note(entry.line, "changed", "its channel's URL is left out")
    draft.conda.setdefault(pypi_name(entry.name), []).append((entry, spec))


def _move_to_wheels(draft: Draft, entry: CondaEntry, why: str = "") -> None:
    """Ask for the package from PyPI. `why` is reported if nothing else was reported about it."""
    contents = draft.contents
    requirement = _as_requirement(draft, entry)
    changes_before = len(contents.changes)
    convert_requirement(draft, requirement)
    if requirement.name != normalise(entry.name):
        contents.note(entry.line, "changed", f"on PyPI it is {requirement.name}")

    is_reported = len(contents.changes) > changes_before
    is_in_packages = requirement.name != "torch" and requirement.key in draft.requirements
    if why and is_in_packages and not is_reported:
        contents.note(entry.line, "moved", f"to packages, because {why}")


def _as_requirement(draft: Draft, entry: CondaEntry) -> DraftRequirement:
    name = pypi_name(entry.name)
    requirement = DraftRequirement(entry.line, name, _pip_specifier(draft, entry), marker=entry.marker)
    if name == "opencv-python" and is_dotted(requirement.pin or ""):
        # PyPI's versions have a fourth number.
        return replace(requirement, specifier=SpecifierSet(f"=={requirement.pin}.*"))
    if name in ("ninja", "cmake") and requirement.pin:
        draft.contents.note(entry.line, "changed", "its version is left out, because PyPI has only some of conda's")
        return replace(requirement, specifier=SpecifierSet())
    return requirement


def _pip_specifier(draft: Draft, entry: CondaEntry) -> SpecifierSet:
    """Return the entry's version in pip's syntax."""
    is_exported_release = draft.contents.exported and entry.name != "python"
    clauses = []
    for operator, version in re.findall(r"([<>=!~]*)([^,]+)", entry.version):
        if version.rstrip(".*"):
            clauses.append(_pip_clause(operator, version, is_exported_release))
    try:
        return SpecifierSet(",".join(clauses))
    except InvalidSpecifier:
        draft.contents.note(entry.line, "changed", "its version is left out, because pip cannot express it")
        return SpecifierSet()


def _pip_clause(operator: str, version: str, is_exported_release: bool) -> str:
    """Translate one comparison. conda's `=1.11` is 1.11.*; with three numbers, or in an export, it is that release."""
    number = version.rstrip(".*")
    if operator not in ("", "=", "==", "!="):
        return operator + number
    is_series = number.count(".") < 2 and number.replace(".", "").isdecimal()
    if "*" in version or (operator == "=" and is_series and not is_exported_release):
        number += ".*"
    return f"!={number}" if operator == "!=" else f"=={number}"
