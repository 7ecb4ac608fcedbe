"""A request as requirement lines, for the solver and for requirements.in."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from envgen.backends import toolkit
from envgen.backends.protocol import Context
from envgen.errors import BadInput
from envgen.lockfiles.requirements import REQUEST_FILE, LockedRequirement, request_line
from envgen.matrix.builds import AMD_INDEX, JETSON_INDEX, MAKERS_INDEXES, Extension
from envgen.matrix.loading import load_matrix
from envgen.project.compiled import is_torch_extension
from envgen.resolve.candidate import Candidate
from envgen.resolve.extensions import extension_named, fill_pattern, row_to_compile
from envgen.resolve.other_gpus import targets_of
from envgen.resolve.packages import UserRequirement, parse_package
from envgen.resolve.substitutes import substituted
from envgen.resolve.triton import with_windows_triton
from envgen.sources import config
from envgen.sources.addresses import local_path
from envgen.templating import render_template

_COMPILE_TOOLS = (*toolkit.BUILD_TOOLS, "packaging", "wheel")


class WheelRequest:
    """The request's packages, as they are asked of an index."""

    def __init__(self, context: Context) -> None:
        self._directory = context.directory
        self._request = context.request
        packages = [parse_package(text) for text in context.request.effective_packages]
        #: The packages other than torch and its companions, whose pins come from the plan.
        self.others = [package for package in packages if package.name not in load_matrix().family]
        self._extras = {package.name: package.requirement.extras for package in packages if package.requirement}

    @property
    def compiled_directories(self) -> list[UserRequirement]:
        """The local packages that are compiled against torch."""
        return [package for package in self.others if is_torch_extension(package, self._directory.root)]

    @property
    def constraining(self) -> list[UserRequirement]:
        """The packages that an index has under one name for every build. The matrix speaks for the rest."""
        per_build = {row.package for row in load_matrix().extensions if row.is_per_build}
        compiled = self.compiled_directories
        return [
            package for package in self.others if _extension_name(package) not in per_build and package not in compiled
        ]

    def render(self, candidate: Candidate) -> dict[str, str]:
        """Return requirements.in, by its name."""
        on_index = pins_on_pytorch_index(candidate)
        compiled = {}
        for extension in candidate.extensions:
            row = row_to_compile(extension.rows) or extension.rows[0]
            if row.compile:
                compiled[extension.name] = row
        prebuilt = [extension.name for extension in candidate.extensions if all(row.prebuilt for row in extension.rows)]
        text = render_template(
            "requirements.in.j2",
            **header_values(candidate, on_index),
            lines=self.lines(candidate, self._directory.path / candidate.lock_name, compiled),
            prebuilt=prebuilt,
            ambiguous=bool(named_by_url(candidate, on_index)),
        )
        return {REQUEST_FILE: text}

    def lines(self, candidate: Candidate, relative_to: Path | None, compiled: Mapping[str, Extension]) -> list[str]:
        """Return all requirements for the build. A package that is compiled adds only its dependencies."""
        directories = self.compiled_directories
        packages = []
        is_any_compiled = False
        for package in substituted(self.others, candidate.substitutes):
            if _extension_name(package) in compiled or package in directories:
                is_any_compiled = True
            else:
                packages.append(_for_build(with_windows_triton(package, candidate.build.platform), candidate))

        tools: list[str] = []
        if toolkit.is_requested(self._request, candidate):
            tools += toolkit.BUILD_TOOLS
        for row in compiled.values():
            tools += row.requires.split()
        if is_any_compiled:
            tools += _COMPILE_TOOLS
        return [
            *self._pin_lines(candidate),
            *(cap.package + cap.limit for cap in candidate.required_caps),
            *self.lines_for(packages, relative_to),
            *dict.fromkeys(tools),
        ]

    def lines_for(self, packages: Sequence[UserRequirement], relative_to: Path | None = None) -> list[str]:
        """Return the lines of some of the user's packages. Paths are absolute without `relative_to`."""
        root = self._directory.root
        for package in self.others:
            if package.path and not (root / package.path).exists():
                raise BadInput(f"The package {package.path} is not in {root}.", "Correct the path in the request.")
        return [request_line(package, root, relative_to) for package in packages]

    def project_entries(self, solved: Sequence[LockedRequirement]) -> list[LockedRequirement]:
        """Return the entry of the request's `project`, which takes no part in the solve, if it needs one."""
        entries = []
        for text in self._request.replaced((self._request.project,) if self._request.project else ()):
            path = Path(os.path.normpath(self._directory.root / text))
            if not path.is_dir():
                raise BadInput(f"The request's project, {text}, is not a directory.", "Correct it in envgen.toml.")
            if not any(entry.url and local_path(entry.url) == path for entry in solved):
                entries.append(LockedRequirement("", url=path.as_uri(), editable=True))
        return entries

    def _pin_lines(self, candidate: Candidate) -> list[str]:
        lines = []
        for pin in candidate.pins:
            if extras := {*self._extras.get(pin.name, ()), *_device_extras(candidate, pin.name)}:
                lines.append(f"{pin.name}[{','.join(sorted(extras))}]=={pin.version}")
            else:
                lines.append(str(pin))
        return lines


def _device_extras(candidate: Candidate, name: str) -> list[str]:
    """Return the extras that bring the kernels for the hosts' GPUs. Without them, AMD's own builds have none."""
    if candidate.build.source != AMD_INDEX or name not in ("torch", "torchvision"):
        return []
    return [f"device-{target}" for target in targets_of(candidate.hosts) or ["all"]]


def pins_on_pytorch_index(candidate: Candidate) -> list[str]:
    """Return the names of torch and its companions, if they come from PyTorch's index or another maker's."""
    if candidate.build.source not in MAKERS_INDEXES:
        return []
    return [pin.name for pin in candidate.pins]


def named_by_url(candidate: Candidate, on_index: Sequence[str]) -> list[str]:
    """Return the packages whose name and version also name another build, so that they need a URL."""
    # NVIDIA's index has its files under paths that cannot be foretold. The hashes tell them from PyPI's.
    if candidate.build.os == "macos" or candidate.build.source == JETSON_INDEX:
        return []
    untagged = [pin for pin in candidate.pins if "+" not in pin.version and not pin.variant_free]
    return [pin.name for pin in untagged if pin.name in on_index]


def header_values(candidate: Candidate, linked: Sequence[str]) -> dict[str, object]:
    """Return the template values for the top of a requirements file that links these packages' pages."""
    # One page for each package, never the whole index, whose copies of other packages are stale.
    pages = [f"{config.index_of(candidate.build)}/{name}/" for name in linked]
    return {"build": candidate.build, "python": candidate.python, "find_links": pages}


def _extension_name(package: UserRequirement) -> str | None:
    """Return the matrix's name for the package, if it is a torch extension from an index."""
    if not package.from_index:
        return None
    return extension_named(package.name or "", load_matrix())


def _for_build(package: UserRequirement, candidate: Candidate) -> UserRequirement:
    """Return an extension under its name for this build, without the tag of its author's build."""
    for extension in candidate.extensions:
        if extension.name == _extension_name(package):
            name = fill_pattern(extension.rows[0].project or extension.name, candidate.build)
            renamed = re.sub(r"^[\w.-]+", name, package.text)
            return parse_package(re.sub(r"\+[\w.]+", "", renamed))
    return package
