"""Imports that fail because a package lacks a module or a name, and no other fault explains why."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from envgen.diagnosis import remedies
from envgen.diagnosis.case import Case
from envgen.diagnosis.faults.compilers import is_isolated_build, package_being_built
from envgen.diagnosis.missing_names import api_change, missing_names
from envgen.diagnosis.registry import Evidence, fault
from envgen.matrix.packages import ApiChange


class _Missing(Struct, frozen=True):
    """A module or an attribute that an error says is not there."""

    #: Its dotted name.
    name: str
    #: The package whose code asked for it.
    user: str
    fact: str


def _missing(case: Case) -> _Missing | None:
    """Return what the log's first error of this kind says is missing."""
    found = missing_names(case.log.text)
    if not found:
        return None
    name, match = next(iter(found.items()))
    user = case.log.package_at(match)
    if is_isolated_build(case):
        user = package_being_built(case) or ""
    elif user == _package_of(name):
        # A module's own __getattr__ raised it.
        user = next((error.caller for error in case.log.errors if error.package == user), "")
    return _Missing(name, user, f'the message "{match[0].partition(": ")[2]}"')


def _package_of(name: str) -> str:
    return name.partition(".")[0].replace("_", "-").lower()


def _how_to_get(case: Case, change: ApiChange, user: str) -> str:
    """Return how to move to a release that has the name."""
    requirement = change.package + change.versions
    if change.package == "python":
        return f"Use Python {change.versions}; `envgen create --python VERSION` fetches one."
    if change.package in case.matrix.family:
        return f"Move to {requirement}, with the torch and companions that go with it; `envgen create` pairs them."
    if is_isolated_build(case):
        return remedies.steps(
            f"The isolated build takes the newest {change.package}. Build with an older one:",
            remedies.pip(case, "install", requirement, "wheel"),
            remedies.pip(case, "install", "--no-build-isolation", user or "NAME"),
        )
    return remedies.steps("Run:", remedies.add(case, requirement))


def _for_newer_triton(case: Case, change: ApiChange, user: str) -> str:
    """Return the remedy for a name that Triton has removed. torch pins Triton, so it cannot be downgraded alone."""
    upgrade = "Update the code that uses it."
    if user and user not in case.matrix.family:
        upgrade = remedies.upgrade(case, user)
    return f"{upgrade}\nOr move to an older torch, which brings triton{change.versions}."


@fault(
    "api-changed",
    "Code uses a module or a name that the installed release of a package has removed, or does not have yet.",
    "Install a release that has it, or a release of the calling package that is made for the installed one.",
    last_resort=True,
)
def _api_changed(case: Case) -> Iterator[Evidence]:
    missing = _missing(case)
    if missing is None:
        return
    user = missing.user or "the program"
    change = api_change(missing.name, case.matrix)
    if change is None:
        if "." in missing.name:
            yield _unlisted_change(case, missing)
        return

    release = change.versions.lstrip("<>=")
    if change.versions.startswith("<"):
        message = f"{change.package} {release} removed {missing.name}, which {user} uses."
        if change.package == "triton":
            yield Evidence(missing.fact, message, _for_newer_triton(case, change, missing.user))
            return
        alternative = f"Or upgrade {user}"
        if change.successor:
            alternative += f", or change its code to use {change.successor}"
    else:
        message = f"{user} uses {missing.name}, which {change.package} has only from {release} on."
        alternative = f"Or install an older release of {user}"
    yield Evidence(missing.fact, message, f"{_how_to_get(case, change, missing.user)}\n{alternative}.")


def _unlisted_change(case: Case, missing: _Missing) -> Evidence:
    """Return evidence for a name of which the matrix does not know the releases."""
    package = _package_of(missing.name)
    installed = " ".join(filter(None, (package, case.release_of(package))))
    user = missing.user or "the program"
    return Evidence(
        missing.fact,
        f"Likely: {user} was written for another release of {package}. The installed {installed} has no "
        f"{missing.name}, and envgen does not know which releases have it.",
        f"Install releases of {user} and {package} from the same time; `envgen create --as-of DATE` does that for all "
        f"packages. If they are, install {package} again, and check that no file of yours has its name.",
    )


@fault(
    "module-missing",
    "A module is not installed for the Python that runs the program.",
    "Install the package that has it, with that Python. If it is a compiled part of another package, that package "
    "was installed without being built.",
    last_resort=True,
)
def _module_missing(case: Case) -> Iterator[Evidence]:
    if missing := _missing(case):
        user = missing.user or "the program"
        where = "in its isolated build" if is_isolated_build(case) else "for this Python"
        yield Evidence(missing.fact, f"{missing.name}, which {user} imports, is not installed {where}.")
