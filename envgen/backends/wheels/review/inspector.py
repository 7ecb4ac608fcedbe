"""Reading what a wheel holds and needs, at the least cost: from the matrix, its list of files, or its download."""

from __future__ import annotations

import re
from functools import cache

from msgspec.structs import replace

from envgen.backends.wheels.catalog import Catalog
from envgen.matrix.loading import load_matrix
from envgen.matrix.symbols import needs_with_torch
from envgen.native.model import Needs
from envgen.native.wheel import read_wheel
from envgen.sources.indexes import RUNTIME
from envgen.sources.listings import Listing, list_wheel
from envgen.sources.pages import Link
from envgen.sources.wheels import known_hash, size_of
from envgen.text import size_text

_GPU_IN_METADATA = re.compile(rb"\b(cuda|nvidia|gpus?)\b|^Requires-Dist: *torch\b", re.IGNORECASE | re.MULTILINE)
_GPU_IN_PATH = re.compile(r"cuda|cublas|cudnn|gpu|(?<![a-z])cu\d\d", re.IGNORECASE)
_TOOLKIT_BEYOND_TORCH = re.compile(r"nvidia-(cuda-[\w-]+|npp|nvjpeg|nvvm|nvfatbin|nvptxcompiler)(-cu\d+)?")
#: A library of this size is seldom made of CPU code alone.
_LARGE_LIBRARY_BYTES = 200 * 2**20
#: A requested wheel with no more compiled code than this is read in any case.
_SMALL_CODE_BYTES = 5 * 2**20


def is_cuda_toolkit(name: str) -> bool:
    """Return whether the package is a part of NVIDIA's toolkit or of torch's runtime, which others build on."""
    return bool(RUNTIME.fullmatch(name) or _TOOLKIT_BEYOND_TORCH.fullmatch(name))


class Inspector:
    """Answers questions about wheels, and remembers each answer."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.listing = cache(self._list)
        self.needs = cache(self._read_needs)

    def may_have_gpu_code(self, link: Link, is_requested: bool) -> bool:
        """Return whether anything short of the wheel's download hints at GPU code."""
        listing = self.listing(link)
        if listing is None or not listing.binaries:
            return False
        sizes = [binary.size for binary in listing.binaries.values()]
        if max(sizes) >= _LARGE_LIBRARY_BYTES or (is_requested and sum(sizes) <= _SMALL_CODE_BYTES):
            return True
        if any(map(_GPU_IN_PATH.search, (link.project, *listing.binaries))):
            return True
        return bool(_GPU_IN_METADATA.search(self.catalog.metadata(link)))

    def measured(self, link: Link, platform: str) -> Needs | None:
        """Return the release's needs if the matrix has them. A local tag marks another build than the measured one."""
        releases = load_matrix().package_needs(link.project, platform)
        return next((needs for needs in releases if needs.version == str(link.version)), None)

    def _list(self, link: Link) -> Listing | None:
        """Return the wheel's files, or None if that would take the download of torch or of NVIDIA's libraries."""
        may_download = link.project != "torch" and not is_cuda_toolkit(link.project)
        return self.catalog.read(link, lambda copy, downloads: list_wheel(copy, downloads, may_download))

    def _read_needs(self, link: Link, platform: str) -> Needs:
        """Return the wheel's needs. Its download stays in the cache, for the install."""
        if measured := self.measured(link, platform):
            return measured
        downloads = self.catalog.selector.downloads
        size = size_text(size_of(link, downloads))
        downloads.progress.working(f"Reading the GPU code of {link.project} {link.version} ({size})")
        contents = read_wheel(self.catalog.download(link), known_hash(link))
        needs = needs_with_torch(link.project, str(link.version), contents, platform, load_matrix())
        return replace(needs, unreadable=needs.unreadable[:3])
