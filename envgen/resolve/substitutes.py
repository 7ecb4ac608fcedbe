"""What is installed in place of a requested package: its GPU build on a GPU, and its CPU twin on a CPU."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec import Struct

from envgen.host.model import Host
from envgen.matrix.builds import Build
from envgen.matrix.conditions import NO_CUDA
from envgen.matrix.tables import Matrix
from envgen.resolve import frameworks
from envgen.resolve.extensions import extension_named
from envgen.resolve.packages import UserRequirement, parse_package


class Substitute(Struct, frozen=True):
    """A requirement that takes the place of one of the request's."""

    requested: UserRequirement
    #: Empty where the package is left out.
    text: str
    reason: str
    #: A constraint that goes with it.
    constraint: str = ""


def gpu_substitutes(
    packages: Iterable[UserRequirement], build: Build, hosts: Sequence[Host], matrix: Matrix
) -> Iterator[Substitute]:
    """Yield each of the frameworks with the extra that suits the build."""
    for package in packages:
        row = frameworks.row_for(package, build, hosts, matrix)
        if row is None:
            continue
        # Without the constraint, the solver may go back to a release that lacks the extra.
        constraint = row.package + row.versions
        if frameworks.gpu_extras(package, matrix):
            yield Substitute(package, package.text, reason="", constraint=constraint)
        else:
            text = _rewritten(package, row.package, {*frameworks.extras_of(package), row.extra}, package.specifier)
            reason = f"{row.package}[{row.extra}] is installed for {package.name}, which alone cannot use the GPU."
            yield Substitute(package, text, reason, constraint)


def cpu_substitutes(packages: Iterable[UserRequirement], matrix: Matrix) -> Iterator[Substitute]:
    """Yield what takes the place of each package that is only for a GPU."""
    for package in packages:
        name = package.name or ""
        if extras := frameworks.gpu_extras(package, matrix):
            text = _rewritten(package, name, frameworks.extras_of(package) - extras, package.specifier)
            yield Substitute(package, text, f"On the CPU, {text} is installed for {package.text}.")
        elif twin := matrix.twin_of(name):
            if twin.cpu:
                text = _rewritten(package, twin.cpu, (), package.specifier if twin.same_versions == "yes" else "")
                yield Substitute(package, text, f"On the CPU, {twin.cpu} is installed for {name}.")
            else:
                yield Substitute(package, "", f"On the CPU, {name} is left out: it needs a GPU.")


def substitutes_without_cuda(packages: Sequence[UserRequirement], maker: str, matrix: Matrix) -> Iterator[Substitute]:
    """Yield what takes the place of each package whose GPU build is for CUDA, on a GPU of another maker."""
    for package in packages:
        name = package.name or ""
        rows = [row for row in matrix.extensions if row.package == extension_named(name, matrix)]
        needs_cuda = bool(rows) and all(row.cuda not in ("", NO_CUDA) for row in rows)
        for_cpu = next(cpu_substitutes([package], matrix), None)
        why = f"its GPU build is for CUDA, which an {maker} GPU does not have"
        if for_cpu and for_cpu.text:
            yield Substitute(package, for_cpu.text, f"{for_cpu.text} is installed for {package.text}: {why}.")
        elif for_cpu or needs_cuda:
            yield Substitute(package, "", f"{name} is left out: {why}.")
        elif frameworks.is_framework(name, matrix) and not frameworks.selects_other_build(package, matrix):
            yield Substitute(package, package.text, f"{name} runs on the CPU: {why}.")


def substituted(packages: Iterable[UserRequirement], substitutes: Iterable[Substitute]) -> list[UserRequirement]:
    """Return the packages with the substitutes in their places."""
    replacements = {substitute.requested.text: substitute.text for substitute in substitutes}
    texts = [replacements.get(package.text, package.text) for package in packages]
    return [parse_package(text) for text in dict.fromkeys(texts) if text]


def _rewritten(package: UserRequirement, name: str, extras: Collection[str], specifier: str) -> str:
    """Return a requirement of these parts, with the package's marker."""
    text = name
    if extras:
        text += f"[{','.join(sorted(extras))}]"
    text += specifier
    if package.requirement and package.requirement.marker:
        text += f"; {package.requirement.marker}"
    return text
