"""AMD's and Intel's runtime packages, which lie beside the torch that needs them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from envgen.accelerator import AcceleratorKind
from envgen.backends.wheels.exclude_newer import ListFiles
from envgen.matrix.builds import Build
from envgen.sources.index_selector import IndexLocation, IndexSelector
from envgen.sources.indexes import AMD_RUNTIME
from envgen.sources.pages import Link

INTEL_RUNTIME = re.compile(r"(intel|onemkl|dpcpp|oneccl|impi)(-[\w-]+)?|mkl|tbb|tcmlib|umf")
#: What PyPI has too, though not always in the version that torch pins.
_ALSO_ON_PYPI = {
    AcceleratorKind.ROCM: re.compile(r"rocm-bootstrap"),
    AcceleratorKind.XPU: INTEL_RUNTIME,
}


class MakersRuntime:
    """Lists a project's files for a build of AMD's or Intel's kind."""

    def __init__(self, build: Build, location: IndexLocation, selector: IndexSelector, usual_files: ListFiles) -> None:
        self._build, self._location, self._selector = build, location, selector
        self._usual_files = usual_files

    def files(self, project: str) -> Sequence[Link]:
        if self._is_only_beside_torch(project):
            return self.own_files(project)
        return [*self._usual_files(project), *self.own_files(project)]

    def own_files(self, project: str) -> list[Link]:
        """Return the project's files that only torch's own source has."""
        is_only_there = self._is_only_beside_torch(project)
        if not (is_only_there or _ALSO_ON_PYPI[self._build.accelerator.kind].fullmatch(project)):
            return []
        listed = self._selector.listed_at(self._location, self._build.variant, project)
        known = set() if is_only_there else {link.version for link in self._usual_files(project)}
        return [link for link in listed if link.version not in known]

    def _is_only_beside_torch(self, project: str) -> bool:
        return self._build.accelerator.is_rocm and AMD_RUNTIME.fullmatch(project) is not None
