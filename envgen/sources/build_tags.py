"""The local version of a torch extension's wheel, which says what the wheel was compiled against."""

from __future__ import annotations

import re

from msgspec import Struct
from packaging.version import Version

from envgen.matrix.builds import Build
from envgen.matrix.loading import load_matrix
from envgen.versions import series

# Astral's `cu.13.0.torch.2.9`, flash-attn's own `cu12torch2.7cxx11abitrue`, and the usual forms between the two.
_TORCH_LAST = re.compile(
    r"(?P<accelerator>cpu|xpu|(?:cu|rocm)\.?\d+(?:\.\d+)*)"
    r"(?:\.?torch\.?(?P<major>\d+)\.(?P<minor>\d+)(?:\.\d+)?)?"
    r"(?:\.?cxx11abi(?P<abi>true|false))?"
    r"(?:\.post\d+)?"
)
# PyG's `pt113cu116`.
_TORCH_FIRST = re.compile(r"pt(?P<major>\d)(?P<minor>\d+)(?P<accelerator>cpu|cu\d+)")
_NAMES_A_BUILD = re.compile(r"torch|^pt\d|(?:cu|cuda|rocm)\.?\d|^[cx]pu")


class BuildTag(Struct, frozen=True):
    """What a wheel was compiled against. None is for what its tag does not say."""

    #: A variant without its dots, such as `cu128`; or only the major version of CUDA, such as `cu12`.
    accelerator: str
    torch_series: str | None
    has_cxx11_abi: bool | None

    def is_for_accelerator_of(self, build: Build) -> bool:
        if self.accelerator == build.variant.replace(".", ""):
            return True
        return build.cuda is not None and self.accelerator == f"cu{build.cuda.partition('.')[0]}"

    def is_for(self, build: Build) -> bool:
        if self.torch_series not in (None, series(build.torch)):
            return False
        if build.os == "linux" and self.has_cxx11_abi not in (None, load_matrix().has_cxx11_abi(build)):
            return False
        return self.is_for_accelerator_of(build)


def parse_build_tag(version: Version) -> BuildTag | None:
    """Return the tag of a wheel's version, or None if it has none of a known form."""
    local = version.local or ""
    match = _TORCH_LAST.fullmatch(local) or _TORCH_FIRST.fullmatch(local)
    if match is None:
        return None
    abi = match.groupdict().get("abi")
    return BuildTag(
        accelerator=match["accelerator"].replace(".", ""),
        torch_series=f"{match['major']}.{match['minor']}" if match["major"] else None,
        has_cxx11_abi=abi == "true" if abi else None,
    )


def names_a_build(version: Version) -> bool:
    """Return whether the local version names a torch or an accelerator, unlike a commit's hash."""
    return bool(_NAMES_A_BUILD.search(version.local or ""))


def suits_build(version: Version, build: Build) -> bool:
    """Return whether a wheel's version allows the build. One that names a build in an unknown form does not."""
    if tag := parse_build_tag(version):
        return tag.is_for(build)
    return not names_a_build(version)
