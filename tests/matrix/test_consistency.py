"""The tables agree with each other, and every row says where it comes from."""

import pytest
from msgspec import convert
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envgen.host.model import parse_platform
from envgen.matrix.builds import PYPI, WHEEL_SOURCES, CompanionException
from envgen.matrix.loading import load_matrix, read_table, shipped_matrix
from envgen.system.paths import shipped
from envgen.versions import at_least, version_tuple

MATRIX = load_matrix()
BUILDS = [build for platform in MATRIX.platforms for build in MATRIX.builds(platform)]
TABLES = {path.stem: read_table(path) for path in shipped("matrices").glob("*.csv")}


@pytest.mark.parametrize(
    "name", sorted(set(TABLES) - {"evidence", "pythons", "conda-names", "import-names", "leftovers"})
)
def test_every_row_has_a_confidence_and_evidence(name):
    known = {row["id"] for row in TABLES["evidence"]}
    for row in TABLES[name]:
        assert row["confidence"] in ("measured", "sourced", "inferred", "recalled"), row
        assert row["evidence"] and set(row["evidence"].split()) <= known, row


def test_builds_are_distinct_and_well_formed():
    assert len({(b.torch, b.variant, b.platform, b.source, b.sass) for b in BUILDS}) == len(BUILDS) > 1200
    for build in BUILDS:
        assert "-".join(parse_platform(build.platform)) == build.platform
        assert version_tuple(build.python_min) <= version_tuple(build.python_max) and build.python_max in MATRIX.pythons
        assert bool(build.sass) == bool(build.cuda), build
        assert bool(build.glibc) == (build.os == "linux"), build
        assert not (build.tagged and build.source == PYPI), build


def test_cuda_builds_have_drivers_and_only_kernels_that_their_toolkit_knows():
    for build in filter(lambda build: build.cuda, BUILDS):
        assert MATRIX.driver_needs(build.cuda, build.os), build
        for capability in build.sass:
            assert at_least(build.cuda, MATRIX.architectures[capability].first_cuda), (build, capability)


def test_pypi_has_one_build_of_a_release_for_a_platform():
    keys = [(build.torch, build.platform) for build in BUILDS if build.source == PYPI]
    assert len(keys) == len(set(keys))


@pytest.mark.parametrize("system", ["linux", "windows"])
def test_drivers_rise_with_cuda(system):
    needs = [MATRIX.driver_needs(row["cuda"], system) for row in TABLES["drivers"]]
    assert all(at_least(need.full, need.floor) for need in needs)
    assert [need.full for need in needs] == sorted((need.full for need in needs), key=version_tuple)


def test_every_wheel_has_a_torchvision():
    assert all(MATRIX.companions(build, "torchvision") for build in BUILDS if build.source in WHEEL_SOURCES)


def test_every_gpu_has_an_architecture_and_is_found_by_its_name():
    for row in TABLES["gpus"]:
        capabilities = row["capabilities"].split()
        assert capabilities[0] in MATRIX.architectures, row
        assert MATRIX.catalogue.capabilities(row["name"]) == sorted(capabilities, key=version_tuple)


def test_companions_have_only_kernels_that_their_toolkit_knows():
    described = [build for build in BUILDS if MATRIX.companion_kernels(build)]
    for build in described:
        for capability in MATRIX.companion_kernels(build).sass:
            assert at_least(build.cuda, MATRIX.architectures[capability].first_cuda), (build, capability)
    used_rows = {MATRIX.companion_kernels(build) for build in described}
    assert len(used_rows) == len(TABLES["companion-kernels"])


def test_the_companions_of_torch_2_have_known_kernels():
    for build in BUILDS:
        if build.cuda and build.source in WHEEL_SOURCES and (2, 0) <= version_tuple(build.torch) < (2, 17):
            assert MATRIX.companion_kernels(build), build


def test_every_companion_exception_applies_to_some_build():
    for row in TABLES["companion-exceptions"]:
        exception = convert(row, CompanionException)
        assert any(exception.applies_to(build) for build in BUILDS), row


def test_caps_and_hazards_apply_to_some_release():
    for rule in (*MATRIX.caps, *MATRIX.hazards):
        assert any(SpecifierSet(rule.torch).contains(release) for release in MATRIX.releases), rule


def version_ranges():
    """Return, by package, the ranges of the tables that are to hold all its releases between them."""
    matrix, ranges = shipped_matrix(), {}
    for row in (*matrix.extensions, *(row for row in matrix.pairings if row.requires.startswith("torch>"))):
        ranges.setdefault(row.package, []).append(SpecifierSet(row.versions))
    return ranges


def releases_in_gaps(ranges, releases):
    """Return the releases that lie in no range, although an earlier and a later one do."""
    covered = [release for release in releases if any(each.contains(release) for each in ranges)]
    return [release for release in releases if release not in covered and min(covered) < release < max(covered)]


@pytest.mark.parametrize("package", version_ranges())
def test_no_range_leaves_a_gap_at_its_bounds(package):
    ranges = version_ranges()[package]
    bounds = [Version(clause.version).base_version for each in ranges for clause in each]
    near = [Version(text) for bound in (*bounds, "0.0.1") for text in (bound, f"{bound}.post7", f"{bound}.1")]
    assert releases_in_gaps(ranges, near) == []
