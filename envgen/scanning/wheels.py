"""A build's row, from the names of its wheels and the inside of one."""

from __future__ import annotations

import re
import zipfile

from envgen.accelerator import GFX
from envgen.binaries import read_cuda_version
from envgen.errors import SourceFailed
from envgen.matrix.builds import AMD_INDEX, CPU, WHEEL_SOURCES, Build, cuda_version_of
from envgen.matrix.rows import HASHES, LISTING, MEASURED, UPLOADS, WHEEL, Row, build_row
from envgen.scanning.index_pages import PublishedBuild, pythons_in
from envgen.sources.downloads import Downloads
from envgen.sources.http import NoRanges
from envgen.sources.tags import system_needed_by
from envgen.sources.wheels import gfx_targets_in, kernels_in, read_wheel, small_member
from envgen.versions import version_tuple


def from_names(offered: PublishedBuild) -> Row:
    """Return the columns that the wheels' names state: the range of Pythons, and the oldest glibc or macOS."""
    pythons = sorted(offered.pythons(), key=version_tuple)
    facts = {"python_min": pythons[0], "python_max": pythons[-1]}
    column = {"linux": "glibc", "macos": "macos"}.get(offered.platform.partition("-")[0])
    versions = _system_versions(offered)
    if column and versions:
        # The oldest of any Python's wheel. A lock goes by the files that it holds.
        facts[column] = min(versions, key=version_tuple)
    return facts


def _system_versions(offered: PublishedBuild) -> list[str]:
    """Return the versions of glibc or macOS that the wheels' platform tags ask for."""
    versions = []
    for link in offered.links:
        if not pythons_in([link]):
            continue
        for tag in link.tags:
            # `linux` says nothing, and torch's `manylinux1` wheels need far more than they claim.
            if tag.platform.startswith(("linux", "manylinux1")):
                continue
            version = system_needed_by(tag.platform, offered.platform)
            if version and version != "0":
                versions.append(version)
    return versions


def from_inside(offered: PublishedBuild, downloads: Downloads) -> Row:
    """Return the variant, and the architectures if the wheel lists them. It uses range requests, not a download."""

    def read(wheel: zipfile.ZipFile) -> Row:
        cuda = read_cuda_version(small_member(wheel, r"torch/version\.py").decode(errors="replace"))
        if offered.tag and cuda_version_of(offered.tag) != cuda:
            raise SourceFailed(
                f"Its version.py has CUDA {cuda}, which is not what its name says.", "Use another source."
            )
        if offered.tag.startswith("rocm") and (targets := _targets_of_extras(wheel)):
            return {"variant": offered.tag, "source": AMD_INDEX, "sass": " ".join(targets)}
        if offered.tag.startswith("rocm") and (targets := gfx_targets_in(wheel)):
            return {"variant": offered.tag, "sass": " ".join(targets)}
        if not cuda:
            return {"variant": offered.tag or CPU}
        facts = {"variant": offered.tag or f"cu{cuda.replace('.', '')}"}
        sass, ptx = kernels_in(wheel)
        if sass:
            facts |= {"sass": " ".join(sass), "ptx": " ".join(ptx)}
        return facts

    try:
        return read_wheel(offered.links[-1], downloads, read, may_download=False)
    except NoRanges as error:
        raise SourceFailed(f"{offered.location} does not answer range requests.", "Use another source.") from error


def _targets_of_extras(wheel: zipfile.ZipFile) -> tuple[str, ...]:
    """Return the targets whose kernels come only with an extra. That marks one of AMD's own builds."""
    metadata = small_member(wheel, r"[^/]+\.dist-info/METADATA").decode(errors="replace")
    pattern = rf"^Requires-Dist: amd[-_]torch[-_]device.*extra *== *.device-({GFX})\b"
    return tuple(dict.fromkeys(re.findall(pattern, metadata, re.MULTILINE)))


def new_row(offered: PublishedBuild, facts: Row, others: list[Row]) -> Row | None:
    """Return the row of a new build, or None if its architectures are unknown.

    What the wheel does not state is taken from the nearest of `others`, and marked as assumed.
    """
    build = Build(offered.release, facts["variant"], offered.platform, offered.source, "", "", bool(offered.tag))
    row = {**build_row(build, WHEEL), **facts, "confidence": MEASURED}
    assumed = []
    if build.accelerator.is_cuda and not row["sass"]:
        similar = _with_same_kernels(build, others)
        if similar is None:
            return None
        row |= {"sass": similar["sass"], "ptx": similar["ptx"], "confidence": "inferred", "evidence": LISTING}
        assumed.append("sass")
    if build.accelerator.is_rocm and not row["sass"]:
        earlier = [other for other in others if other["sass"].startswith("gfx") and other["source"] == build.source]
        if not earlier:
            return None
        row |= {"sass": earlier[-1]["sass"], "confidence": "inferred", "evidence": LISTING}
        assumed.append("sass")
    if build.os == "linux" and not row["glibc"]:
        row["glibc"] = _latest_glibc(row, others)
        assumed.append("glibc")
    return {**row, "assumed": " ".join(assumed)}


def _with_same_kernels(build: Build, rows: list[Row]) -> Row | None:
    """Return a wheel's row of the same release, variant and processor that lists its architectures."""
    processor = build.platform.partition("-")[2]
    for row in rows:
        # conda's builds are compiled by others, for other GPUs.
        if row["source"] not in WHEEL_SOURCES or not row["sass"]:
            continue
        if (row["torch"], row["variant"]) == (build.torch, build.variant) and row["platform"].endswith(processor):
            return row
    return None


def _latest_glibc(new: Row, rows: list[Row]) -> str:
    for row in reversed(rows):
        if row["platform"] == new["platform"] and row["tagged"] == new["tagged"]:
            return row["glibc"]
    return ""


def pypi_rows(offered: PublishedBuild, variant: str, known: list[Row]) -> dict[str, list[Row]]:
    """Return rows with the hashes by which a build's files are known on any mirror, and the day of its release."""
    build = {"torch": offered.release, "platform": offered.platform, "variant": variant}
    hashes = {link.sha256[:16] for link in offered.links if link.sha256}
    for row in known:
        if build.items() <= row.items():
            hashes.update(row["sha256"].split())
    dates = [link.uploaded for link in offered.links if link.uploaded]

    tables: dict[str, list[Row]] = {"pypi-wheels": [], "releases": []}
    if hashes:
        row = {**build, "sha256": " ".join(sorted(hashes)), "confidence": MEASURED, "evidence": HASHES}
        tables["pypi-wheels"].append(row)
    if dates:
        row = {"torch": offered.release, "date": min(dates), "confidence": "sourced", "evidence": UPLOADS}
        tables["releases"].append(row)
    return tables
