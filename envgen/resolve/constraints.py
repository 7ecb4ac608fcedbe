"""Checking a request, and deriving the constraints that it puts on the build."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from envgen.accelerator import MAKERS, AcceleratorKind
from envgen.errors import BadInput
from envgen.matrix.tables import Matrix
from envgen.resolve import frameworks
from envgen.resolve.conda_specs import check_conda_package, check_conda_supports
from envgen.resolve.extensions import extension_named
from envgen.resolve.known_needs import KnownPackage
from envgen.resolve.packages import MAX_LENGTH, UserRequirement, marker_applies, parse_package
from envgen.resolve.pairings import torch_pairings
from envgen.resolve.request import BACKEND_SOURCES, STARTER_PACKAGES, Request
from envgen.resolve.request_values import (
    parse_pythons,
    parse_variant,
    parse_version_range,
)
from envgen.resolve.substitutes import Substitute, cpu_substitutes, substitutes_without_cuda
from envgen.resolve.triton import with_windows_triton
from envgen.text import join_words

MAX_SPECIFIERS = 100


class Constraints(Struct, frozen=True):
    """A request, parsed for one platform."""

    sources: tuple[str, ...]
    torch: SpecifierSet
    #: None leaves the choice to the machine.
    variant: str | None
    #: The allowed Python series, or None where any will do.
    pythons: tuple[str, ...] | None
    #: The exact Python, where the request names a patch release.
    python_patch: str | None
    companions: dict[str, SpecifierSet]
    #: Whether packages are asked for that could narrow the choice of torch.
    needs_solver: bool
    toolkit: bool
    as_of: str | None = None
    #: The newest release of torch that is allowed in spite of the date, because a GPU needs it.
    late_release: str | None = None
    preferred_variant: str | None = None
    #: The requested torch extensions, by their name in the matrix.
    extensions: dict[str, SpecifierSet] = {}
    #: Those of `sources` that this run is allowed to reach, if that is only some of them.
    allowed_sources: tuple[str, ...] = ()
    #: The requested wheels that come from an index, other than torch and its companions.
    packages: tuple[UserRequirement, ...] = ()
    #: Those of them that must get a GPU build of their own, such as JAX.
    frameworks: tuple[UserRequirement, ...] = ()
    #: Those of them that the matrix pairs with releases of torch.
    paired: dict[str, SpecifierSet] = {}
    known: tuple[KnownPackage, ...] = ()
    #: The names of the packages that need not use the GPU.
    on_cpu: frozenset[str] = frozenset()
    #: Whether they are for the CPU, even where a CUDA build of torch stands in.
    is_for_cpu: bool = False
    #: What takes the place of the packages that need CUDA, where it is not used.
    cpu_substitutes: tuple[Substitute, ...] = ()


class _Collected(Struct):
    """The constraints that have been read so far from a request's keys and packages."""

    torch: SpecifierSet
    #: Every variant that is named, with None for `auto`.
    variants: set[str | None]
    companions: dict[str, SpecifierSet] = {}
    extensions: dict[str, SpecifierSet] = {}
    packages: list[UserRequirement] = []
    has_others: bool = False


def parse_request(request: Request, platform: str, matrix: Matrix) -> Constraints:
    """Return the request's constraints on one platform. Raise BadInput if it is invalid."""
    _check_backend(request)
    torch, local_tag = parse_version_range(request.torch or "", "torch", "2.5, 2.5.1, '>=2.4,<2.8' or 1.7.0+cu110")
    variants = {parse_variant(request.accelerator, matrix), parse_variant(local_tag, matrix)}
    pythons, python_patch = parse_pythons(request.python, matrix)
    conda_specs = [check_conda_package(spec, matrix) for spec in request.effective_conda_packages]
    _check_rules(request)

    collected = _Collected(torch, variants)
    for package in map(parse_package, request.effective_packages):
        _collect_extension(
            collected, with_windows_triton(package, platform), platform, pythons or matrix.pythons, matrix
        )
        if request.backend == "conda":
            check_conda_supports(package)
        if package.name in matrix.family:
            _collect_family_member(collected, package, platform, pythons or matrix.pythons, matrix)
        elif package.text not in STARTER_PACKAGES:
            collected.has_others = True
            is_wheel = package.from_index and request.backend != "conda"
            if is_wheel and any(marker_applies(package, platform, python) for python in pythons or matrix.pythons):
                collected.packages.append(package)

    for_gpu = [package for package in collected.packages if package.name not in request.names_on_cpu]
    return Constraints(
        sources=BACKEND_SOURCES[request.backend],
        torch=collected.torch,
        variant=_only_variant(collected.variants),
        pythons=pythons,
        python_patch=python_patch,
        companions=collected.companions,
        needs_solver=any((collected.has_others, conda_specs, request.prefer, request.constraints, request.as_of)),
        toolkit=request.toolkit,
        as_of=request.date,
        preferred_variant=(request.prefer_accelerator or "").lower() or None,
        extensions=collected.extensions,
        packages=tuple(collected.packages),
        frameworks=tuple(package for package in for_gpu if _must_get_gpu_build(package, request, matrix)),
        paired={
            package.name: SpecifierSet(package.specifier)
            for package in collected.packages
            if package.name and torch_pairings(package.name, matrix)
        },
        known=_measured_packages(for_gpu, request, platform, matrix),
        on_cpu=frozenset(request.names_on_cpu),
    )


def for_cpu(constraints: Constraints, matrix: Matrix) -> Constraints:
    """Return the constraints for a machine that does not use a GPU, without the packages that need one."""
    return replace(
        _with_substitutes(constraints, cpu_substitutes(constraints.packages, matrix), matrix), is_for_cpu=True
    )


def for_other_gpu(constraints: Constraints, kind: AcceleratorKind, matrix: Matrix) -> Constraints:
    """Return the constraints for a build for AMD's or Intel's GPUs, without the packages that need CUDA."""
    return _with_substitutes(constraints, substitutes_without_cuda(constraints.packages, MAKERS[kind], matrix), matrix)


def _with_substitutes(constraints: Constraints, offered: Iterable[Substitute], matrix: Matrix) -> Constraints:
    substitutes = tuple(
        substitute for substitute in offered if substitute.text or substitute.requested.name not in constraints.on_cpu
    )
    gone = {extension_named(substitute.requested.name or "", matrix) for substitute in substitutes}
    extensions = {name: specifier for name, specifier in constraints.extensions.items() if name not in gone}
    return replace(constraints, extensions=extensions, frameworks=(), known=(), cpu_substitutes=substitutes)


def _must_get_gpu_build(package: UserRequirement, request: Request, matrix: Matrix) -> bool:
    """Return whether it is a framework with an extra for CUDA. Under a date, only the solver can tell."""
    if request.as_of and not frameworks.gpu_extras(package, matrix):
        return False
    return bool(frameworks.requested_rows(package, matrix))


def _measured_packages(
    packages: Sequence[UserRequirement], request: Request, platform: str, matrix: Matrix
) -> tuple[KnownPackage, ...]:
    """Return what the matrix has measured of the packages and their engines. Its rows have no dates."""
    if request.as_of:
        return ()
    specifiers: dict[str, SpecifierSet] = {}
    for package in packages:
        for row in matrix.engines:
            if row.package == package.name and row.engine not in request.names_on_cpu:
                specifiers.setdefault(row.engine, SpecifierSet())
    for package in packages:
        name = package.name or ""
        specifiers[name] = specifiers.get(name, SpecifierSet()) & SpecifierSet(package.specifier)

    known = []
    for name, specifier in specifiers.items():
        releases = [needs for needs in matrix.package_needs(name, platform) if specifier.contains(needs.version)]
        # An extension such as cupy-cuda12x is renamed to suit the build.
        is_renamed = extension_named(name, matrix) not in (None, name)
        if releases and not is_renamed and name not in request.named_replacements:
            is_pinned = any(clause.operator == "==" and "*" not in clause.version for clause in specifier)
            known.append(KnownPackage(name, tuple(releases), is_sample=not is_pinned))
    return tuple(known)


def _collect_extension(
    collected: _Collected,
    package: UserRequirement,
    platform: str,
    pythons: Sequence[str],
    matrix: Matrix,
) -> None:
    """Record the package's range of versions, if it is a torch extension."""
    if not package.from_index:
        return
    name = package.name or ""
    extension = extension_named(name, matrix)
    if extension and any(marker_applies(package, platform, python) for python in pythons):
        specifier, _ = parse_version_range(package.specifier, name, "")
        collected.extensions[extension] = specifier


def _collect_family_member(
    collected: _Collected,
    package: UserRequirement,
    platform: str,
    pythons: Sequence[str],
    matrix: Matrix,
) -> None:
    """Record the range of versions and the variant that torch or a companion is asked for with."""
    name = package.name or ""
    if not package.from_index:
        raise BadInput(
            f"{name} cannot come from a URL, because envgen chooses its build.",
            "Pin its version, and name the directory or index that has the file with --mirror.",
        )
    if not _applies_to_all(package, platform, pythons):
        return
    specifier, local_tag = parse_version_range(package.specifier, name, f"{name}==VERSION")
    collected.variants.add(parse_variant(local_tag, matrix))
    if name == "torch":
        combined = collected.torch & specifier
        collected.torch = combined
    else:
        combined = collected.companions.get(name, SpecifierSet()) & specifier
        collected.companions[name] = combined
    if len(combined) > MAX_SPECIFIERS:
        raise BadInput(
            f"The request puts more than {MAX_SPECIFIERS} limits on {name}.",
            "Merge them into one range.",
        )


def _only_variant(variants: set[str | None]) -> str | None:
    named = sorted(filter(None, variants))
    if len(named) > 1:
        raise BadInput(f"The request names the accelerators {join_words(named)}.", "Keep one of them.")
    return named[0] if named else None


def _check_backend(request: Request) -> None:
    if request.backend not in BACKEND_SOURCES:
        backends = join_words(BACKEND_SOURCES, "or")
        raise BadInput(f"There is no backend {request.backend!r}.", f"Use {backends}.")
    if request.conda_packages and request.backend == "pip":
        raise BadInput(
            "The pip backend cannot install conda-packages.",
            "Pass --backend conda-pip, which makes a new environment. A Python package can go to `packages` instead.",
        )


def _check_rules(request: Request) -> None:
    """Validate the build settings, `replace` and `prefer`, which go into files that uv reads."""
    requirements = [*request.overrides, *request.constraints, *request.build_constraints]
    for dependencies in request.build_dependencies.values():
        requirements += dependencies
    requirements += request.build_dependencies.keys()
    requirements += filter(None, request.replacements.values())
    for text in requirements:
        if not parse_package(text).name:
            raise BadInput(
                f"{text[:80]!r} in the request's rules is not a named package.",
                "Write it like 'setuptools<70'.",
            )
    for text in request.on_cpu:
        package = parse_package(text)
        if package.name is None or package.requirement:
            raise BadInput(f"{text[:80]!r} in `on-cpu` is not a package's name.", "Write just the name, like jax.")
    for text in request.imports:
        if len(text) > MAX_LENGTH or not all(part.isidentifier() and part.isascii() for part in text.split(".")):
            raise BadInput(f"{text[:80]!r} in `imports` is not a module.", "Write it like torch.utils.tensorboard.")
    for text in request.prefer:
        if len(text) > MAX_LENGTH or not re.fullmatch(r"\w[\w.-]* *== *\w[\w.!+-]*", text, re.ASCII):
            raise BadInput(f"{text[:80]!r} in `prefer` is not one version.", "Write it like numpy==1.19.5.")


def _applies_to_all(package: UserRequirement, platform: str, pythons: Sequence[str]) -> bool:
    """Return whether the package's marker holds. Raise BadInput if that depends on the Python."""
    outcomes = {marker_applies(package, platform, python) for python in pythons}
    if len(outcomes) > 1:
        raise BadInput(
            f"{package.text!r} depends on the Python, which in turn follows from torch.",
            "Pin one with --python, or leave out the marker.",
        )
    return outcomes.pop()
