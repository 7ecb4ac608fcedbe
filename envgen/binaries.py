"""Read facts about a build from its files, in a wheel or in an environment, without running them."""

from __future__ import annotations

import mmap
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from envgen.versions import version_tuple

#: The libraries that contain the string behind `torch.cuda.get_arch_list()`.
ARCHITECTURE_LIBRARIES = ("torch/lib/libtorch_python.so", "torch/lib/torch_python.dll")
Bytes = bytes | mmap.mmap
_ARCHITECTURE_LIST = re.compile(rb"sm_\d{2,3}[af]?(?: (?:sm|compute)_\d{2,3}[af]?){0,99}\0?")
#: A single target is more likely a name that the code compares with.
_GFX_LIST = re.compile(rb"gfx[0-9]{1,2}[0-9a-f]{2}(?:[ ;]gfx[0-9]{1,2}[0-9a-f]{2}){1,99}")
#: Bytes carried from one chunk to the next: more than the longest architecture list.
_OVERLAP = 2000


def read_version_setting(version_file: str, name: str) -> str | None:
    """Return the string that the text of a version.py assigns to `name`."""
    assignment = rf"^{name}\b[^=\n]{{0,40}}= *['\"]([\w.+!-]{{1,80}})['\"]"
    match = re.search(assignment, version_file, re.MULTILINE)
    return match[1] if match else None


def read_cuda_version(version_file: str) -> str | None:
    """Return the CUDA series that a torch/version.py names, or None for a build without CUDA."""
    match = re.match(r"[0-9]{1,3}\.[0-9]", read_version_setting(version_file, "cuda") or "")
    return match[0] if match else None


def read_architectures(chunks: Iterable[Bytes]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the compute capabilities with compiled kernels, and those with PTX.

    `chunks` are the consecutive parts of one of the `ARCHITECTURE_LIBRARIES`.
    """
    names = max(_matches(_ARCHITECTURE_LIST, chunks), key=_likelihood).decode()
    return capabilities(names, "sm"), capabilities(names, "compute")


def read_gfx_targets(chunks: Iterable[Bytes]) -> tuple[str, ...]:
    """Return the targets that a ROCm build lists in the same place, if it does."""
    names = max(_matches(_GFX_LIST, chunks), key=len).decode()
    return tuple(dict.fromkeys(re.findall(r"gfx[0-9a-f]+", names)))


def _matches(pattern: re.Pattern[bytes], chunks: Iterable[Bytes]) -> Iterator[bytes]:
    """Yield an empty match, and then each one in the chunks, also across their borders."""
    yield b""
    overlap = b""
    for chunk in chunks:
        # Joining would copy a memory-mapped file, so a first chunk is searched as it is.
        data = overlap + chunk[:] if overlap else chunk
        yield from pattern.findall(data)
        overlap = data[-_OVERLAP:]


def _likelihood(names: bytes) -> tuple[int, bool]:
    """Return a sort key for how likely a match is to be the architecture list.

    The longest wins. A list of one name ends its C string, unlike a mention in a message.
    """
    return names.count(b"_"), names.endswith(b"\0")


def capabilities(names: str, kind: str) -> tuple[str, ...]:
    """Return the sorted compute capabilities in a text: 8.6 for sm_86, and 10.0 for sm_100.

    `kind` is `sm` for compiled kernels, or `compute` for PTX.
    """
    found = re.findall(rf"\b{kind}_([0-9]{{1,2}})([0-9])[af]?\b", names)
    return tuple(sorted({f"{major}.{minor}" for major, minor in found}, key=version_tuple))


@contextmanager
def map_file(path: Path) -> Iterator[Bytes]:
    """Yield a file's bytes, memory-mapped. They are empty if the file cannot be read."""
    with ExitStack() as stack:
        data: Bytes = b""
        with suppress(OSError, ValueError):
            file = stack.enter_context(path.open("rb"))
            data = stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        yield data
