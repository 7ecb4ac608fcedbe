"""Applying a run's flags and packages to the saved request."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from envgen.errors import BadInput
from envgen.resolve.conda_specs import spec_name
from envgen.resolve.packages import UserRequirement, normalise, parse_package, with_specifier
from envgen.resolve.request import Request
from envgen.text import join_words

#: The value of `--as-of` that removes the date.
NO_DATE = "none"
_KERNEL_PACKAGE = "ipykernel"
_REQUIREMENTS_SUFFIXES = (".txt", ".in", ".yml", ".yaml", ".toml")


class RequestChanges(Struct, frozen=True, kw_only=True):
    """What a run changes in the request. An empty value changes nothing."""

    packages: tuple[str, ...] = ()
    #: The dependency group that `packages` go to, if any.
    group: str = ""
    conda_packages: tuple[str, ...] = ()
    #: Names, paths or entries to take out.
    dropped: tuple[str, ...] = ()
    #: The project's own file to follow from now on, and further extras and groups of it.
    follow: str = ""
    extras: tuple[str, ...] = ()
    with_groups: tuple[str, ...] = ()
    backend: str = ""
    torch: str = ""
    python: str = ""
    as_of: str = ""
    toolkit: bool = False
    on_cpu: tuple[str, ...] = ()
    #: Whether to add the package that a Jupyter kernel needs.
    kernel: bool = False
    #: Whether a new request starts without the usual packages.
    bare: bool = False
    #: Whether to move a torch that does not suit the GPU to the nearest one that does.
    nearest: bool = False


def apply_changes(request: Request, changes: RequestChanges, root: Path) -> Request:
    """Return the request with the changes. `root` is what its paths are relative to."""
    if changes.torch:
        # An import keeps torch among the packages where its pin differs from system to system.
        request = replace(request, packages=tuple(map(_without_torch_pin, request.packages)))
    request = _without(request, changes.dropped, root)
    specs = {spec_name(spec): spec for spec in (*request.conda_packages, *changes.conda_packages)}
    return replace(
        add_packages(request, changes, root),
        conda_packages=tuple(specs.values()) if changes.conda_packages else request.conda_packages,
        backend=changes.backend or request.backend,
        as_of=None if changes.as_of.lower() == NO_DATE else changes.as_of or request.as_of,
        dated_by=None if changes.as_of else request.dated_by,
        toolkit=changes.toolkit or request.toolkit,
        on_cpu=tuple(dict.fromkeys([*request.on_cpu, *changes.on_cpu])),
        torch=changes.torch or request.torch,
        python=changes.python or request.python,
    )


def add_packages(request: Request, changes: RequestChanges, root: Path) -> Request:
    """Return the request with the given packages, and with the one that a kernel needs."""
    given = list(changes.packages)
    if changes.group and given:
        key = next((name for name in request.groups if normalise(name) == changes.group), changes.group)
        request = replace(
            request, groups={**request.groups, key: merge_packages(request.groups.get(key, ()), given, root)}
        )
        given = []
    names = {parse_package(text).name for text in (*request.all_packages, *given)}
    names.update(map(spec_name, request.conda_packages))
    if changes.kernel and _KERNEL_PACKAGE not in names:
        given.append(_KERNEL_PACKAGE)
    return replace(request, packages=merge_packages(request.packages, given, root))


def merge_packages(saved: Sequence[str], given: Sequence[str], root: Path) -> tuple[str, ...]:
    """Return the saved packages and the given ones. A package that is named again replaces its old entry."""
    packages = [parse_package(text) for text in saved]
    positions: dict[tuple[str, str], int] = {}
    for position, package in enumerate(packages):
        positions.setdefault(_identity(package), position)

    added = []
    for text in given:
        package = relative_to_root(parse_package(text), root)
        if _identity(package) in positions:
            packages[positions[_identity(package)]] = package
        else:
            added.append(package.text)
    return (*(package.text for package in packages), *dict.fromkeys(added))


def names_entry(request: Request, text: str, root: Path) -> bool:
    """Return whether the text names one of the request's packages."""
    names = {normalise(spec_name(spec)) for spec in request.conda_packages}
    return normalise(spec_name(text)) in names or any(_refers_to(text, entry, root) for entry in request.all_packages)


def package_to_drop(text: str, root: Path) -> UserRequirement:
    """Return the package that `drop` is given: by its path from the working directory, or else by its name."""
    with suppress(BadInput):
        return relative_to_root(parse_package(text), root)
    return UserRequirement(text, normalise(spec_name(text.strip())))


def _without(request: Request, dropped: Sequence[str], root: Path) -> Request:
    """Return the request without these packages. Raise BadInput for one that it does not have."""
    if not dropped:
        return request
    for text in dropped:
        if not names_entry(request, text, root):
            present = join_words([*request.all_packages, *request.conda_packages]) or "no packages"
            raise BadInput(f"The request does not ask for {text[:80]!r}.", f"It has {present}.")

    def staying(entries: Sequence[str]) -> tuple[str, ...]:
        return tuple(entry for entry in entries if not any(_refers_to(text, entry, root) for text in dropped))

    names = {normalise(spec_name(text)) for text in dropped}
    return replace(
        request,
        packages=staying(request.packages),
        groups={name: staying(entries) for name, entries in request.groups.items()},
        conda_packages=tuple(spec for spec in request.conda_packages if normalise(spec_name(spec)) not in names),
    )


def _refers_to(text: str, entry: str, root: Path) -> bool:
    """Return whether the text is the entry itself, its name, or a path to it from the working directory."""
    package = parse_package(entry)
    if text.strip() == package.text or normalise(spec_name(text.strip())) == package.name:
        return True
    return package.path is not None and _identity(package_to_drop(text, root)) == _identity(package)


def _identity(package: UserRequirement) -> tuple[str, str]:
    marker = package.requirement.marker if package.requirement else None
    return package.name or package.path or package.text, str(marker)


def _without_torch_pin(text: str) -> str:
    package = parse_package(text)
    requirement, _, _ = package.text.partition(";")
    if package.name == "torch" and "==" in requirement:
        return with_specifier(package, "")
    return package.text


def relative_to_root(package: UserRequirement, root: Path) -> UserRequirement:
    """Turn a path from the working directory into one from the project's root."""
    if package.path is None:
        if package.text.endswith(_REQUIREMENTS_SUFFIXES):
            raise BadInput(
                f"{package.text} is a file of requirements, not a package.",
                "`envgen import FILE` makes a request from it, and `envgen create --file FILE` installs it too.",
            )
        return package

    path = Path(os.path.expanduser(package.path)).absolute()  # noqa: PTH111
    if not os.path.exists(path):  # noqa: PTH110
        raise BadInput(f"The package {package.path} is neither a directory nor a file here.", "Check the path.")
    try:
        relative = Path(os.path.relpath(path, root)).as_posix()
    except ValueError as error:
        raise BadInput(f"{path} is on another drive than the project.", "Move it into the project.") from error
    if relative.partition("/")[0] not in (".", ".."):
        relative = f"./{relative}"
    return parse_package(relative + package.extras)
