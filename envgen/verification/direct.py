"""Which packages a request asks for itself, and so are imported when its environment is verified."""

from __future__ import annotations

import re
from collections.abc import Iterator
from urllib.parse import unquote

from msgspec.structs import replace

from envgen.matrix.loading import load_matrix
from envgen.project.locks import DirectPackage
from envgen.resolve.conda_specs import as_conda_spec, spec_name
from envgen.resolve.packages import UserRequirement, marker_applies, normalise, parse_package
from envgen.resolve.request import Request
from envgen.resolve.target import Target
from envgen.resolve.triton import with_windows_triton


def direct_packages(request: Request, target: Target) -> tuple[DirectPackage, ...]:
    """Return the request's own packages, except torch and its companions, which have other checks."""
    family = load_matrix().family
    by_name = {package.name: package for package in _requested_packages(request, target)}
    # Sorted, since the order of a request's packages does not make it another request.
    return tuple(by_name[name] for name in sorted(by_name) if name not in family)


def _requested_packages(request: Request, target: Target) -> Iterator[DirectPackage]:
    """Yield what the request installs on the target, once its `replace` rules are applied."""
    rules = request.replacements
    # Of two entries for one package the later counts, so the groups come first.
    in_groups = dict.fromkeys(request.all_packages[len(set(request.packages)) :] if request.groups else ())
    lines = [*in_groups, *request.packages]
    for name in map(spec_name, request.conda_packages):
        if normalise(name) in rules:
            lines.append(name)
        else:
            yield DirectPackage(normalise(name), conda=name)

    for written in map(parse_package, lines):
        replacement = rules.get(written.rule_key, rules.get(_name_of(written) or ""))
        is_dropped = replacement == ""
        if is_dropped or not marker_applies(written, target.platform, target.python):
            continue
        final = parse_package(replacement) if replacement else written
        if request.backend != "conda":
            final = with_windows_triton(final, target.platform)
        substitute = target.substitutes.get(final.name or "")
        if substitute != "" and marker_applies(final, target.platform, target.python):
            final = parse_package(substitute) if substitute else final
            yield replace(_direct_package(written, final, request.backend), dev=written.text in in_groups)


def _direct_package(written: UserRequirement, final: UserRequirement, backend: str) -> DirectPackage:
    """Return the entry for a requirement. `final` is what a rule replaced it with, or else the same."""
    name = _name_of(final)
    if not name:
        return DirectPackage(final.path or final.text, origin=True)
    conda_name = ""
    if backend == "conda":
        conda_name = spec_name(as_conda_spec(final, load_matrix()))
    optional = _has_marker(written) or _has_marker(final) or not final.from_index
    extras = final.requirement.extras if final.requirement else set()
    return DirectPackage(name, conda=conda_name, optional=optional, cpu=bool(extras & {"cpu", "tpu"}))


def _has_marker(package: UserRequirement) -> bool:
    return bool(package.requirement and package.requirement.marker)


def _name_of(package: UserRequirement) -> str | None:
    """Return the package's name, if the requirement or a wheel's file name gives it."""
    if package.name:
        return package.name
    location = unquote(package.path or package.text)
    wheel = re.search(r"(?:^|[/\\])([\w.]+)-[^/\\]+\.whl(?:$|[#?])", location)
    return normalise(wheel[1]) if wheel else None
