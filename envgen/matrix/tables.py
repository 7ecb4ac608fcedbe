"""Querying the tables. Rows are parsed on first use, to keep start-up short."""

from __future__ import annotations

from collections.abc import Container
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from msgspec import Struct, convert

from envgen.matrix import package_needs
from envgen.matrix.builds import (
    PYPI,
    Build,
    Cap,
    Companion,
    CompanionException,
    CompanionKernels,
    Extension,
    Hazard,
    Quirk,
    Recipe,
)
from envgen.matrix.conditions import Condition
from envgen.matrix.gpus import Architecture, Catalogue, Chips, Model
from envgen.matrix.other_gpus import AmdCard, GfxGap, GfxOverride, IntelCard, JetPack
from envgen.matrix.packages import (
    ApiChange,
    CondaNeed,
    Engine,
    Framework,
    LibraryFallback,
    NvidiaLibrary,
    Pairing,
    Twin,
    matches_any,
)
from envgen.matrix.rows import Row, Tables, build_of, merge_tables
from envgen.native.model import Needs
from envgen.versions import at_least, version_tuple

_TextRow = TypeVar("_TextRow", bound=Struct)


class DriverNeeds(Struct, frozen=True):
    """The driver versions that one CUDA level needs on one operating system."""

    #: The oldest driver that runs this CUDA level at all, by minor-version compatibility.
    floor: str
    #: The oldest driver that supports all of it.
    full: str


class Matrix:
    """Everything that envgen knows about builds, drivers and GPUs. It reads no file itself."""

    def __init__(self, tables: Tables, directory: Path) -> None:
        #: Where the tables were read from, and where those are that `read_tables` leaves out.
        self.directory = directory
        self._tables = tables
        self._builds: dict[str, tuple[Build, ...]] = {}
        self._kernels_by_build: dict[Build, CompanionKernels | None] = {}
        self._needs: dict[tuple[str, str], list[Needs]] = {}

    def rows(self, table: str) -> list[Row]:
        return self._tables[table]

    def extended(self, tables: Tables, replacing: bool = True) -> Matrix:
        """Return a matrix with these rows merged in."""
        return Matrix(merge_tables(self._tables, tables, replacing), self.directory)

    def builds(self, platform: str) -> tuple[Build, ...]:
        if platform not in self._builds:
            rows = [row for row in self._tables["builds"] if row["platform"] == platform]
            self._builds[platform] = tuple(map(build_of, rows))
        return self._builds[platform]

    @cached_property
    def _pypi_builds(self) -> set[tuple[str, str, str]]:
        rows = [row for row in self._tables["builds"] if row["source"] == PYPI]
        return {(row["torch"], row["variant"], row["platform"]) for row in rows}

    def is_on_pypi(self, build: Build, anywhere: bool = False) -> bool:
        """Return whether PyPI has this release and variant, for the build's platform or for any."""
        if not anywhere:
            return (build.torch, build.variant, build.platform) in self._pypi_builds
        return any((build.torch, build.variant, platform) in self._pypi_builds for platform in self.platforms)

    def _distinct(self, column: str) -> list[str]:
        return list(dict.fromkeys(row[column] for row in self._tables["builds"]))

    @cached_property
    def platforms(self) -> list[str]:
        return sorted(self._distinct("platform"))

    @cached_property
    def variants(self) -> list[str]:
        return self._distinct("variant")

    @cached_property
    def releases(self) -> list[str]:
        """The torch releases, oldest first."""
        return sorted(self._distinct("torch"), key=version_tuple)

    @cached_property
    def pythons(self) -> list[str]:
        """The Python series that envgen can make an environment for, oldest first."""
        return [row["python"] for row in self._tables["pythons"]]

    @cached_property
    def default_python(self) -> str:
        return next(row["python"] for row in self._tables["pythons"] if row["default"] == "yes")

    @cached_property
    def avoided_pythons(self) -> list[str]:
        """Patch releases that a companion refuses."""
        patches: list[str] = []
        for row in self._tables["pythons"]:
            patches += row["avoid"].split()
        return patches

    @cached_property
    def _companions(self) -> dict[tuple[str, str], list[Companion]]:
        """The pairings, by torch release and companion name."""
        pairings: dict[tuple[str, str], list[Companion]] = {}
        for row in self._tables["companions"]:
            companion = Companion(
                package=row["package"],
                version=row["version"],
                variants=tuple(row["variants"].split()),
                variant_free=row["variant_free"] == "yes",
                pypi_gaps=tuple(row["pypi_gaps"].split()),
            )
            pairings.setdefault((row["torch"], row["package"]), []).append(companion)
        return pairings

    @property
    def family(self) -> tuple[str, ...]:
        """The names of torch and its companions."""
        return ("torch", *self.companion_names)

    @cached_property
    def companion_names(self) -> list[str]:
        return list(dict.fromkeys(package for _, package in self._companions))

    def companions(self, build: Build, package: str) -> list[Companion]:
        """Return the companion's releases that go with the build, the usual one first."""
        paired = self._companions.get((build.torch, package), ())
        usual = [companion for companion in paired if companion.suits(build.variant)]
        for exception in self._companion_exceptions:
            if exception.package != package or not exception.applies_to(build):
                continue
            if exception.version == "none":
                return []
            return [exception.apply(companion) for companion in usual]
        return usual

    @cached_property
    def _companion_exceptions(self) -> list[CompanionException]:
        return self._parse_rows(CompanionException, "companion-exceptions")

    @cached_property
    def _companion_kernels(self) -> list[CompanionKernels]:
        return [
            CompanionKernels(
                torch=row["torch"],
                cuda=row["cuda"],
                platform=row["platform"],
                sass=tuple(row["sass"].split()),
                ptx=tuple(row["ptx"].split()),
            )
            for row in self._tables["companion-kernels"]
        ]

    def companion_kernels(self, build: Build) -> CompanionKernels | None:
        """Return the GPU code of the build's companions, or None where it is not known."""
        if build not in self._kernels_by_build:
            matching = (kernels for kernels in self._companion_kernels if kernels.applies_to(build))
            self._kernels_by_build[build] = next(matching, None)
        return self._kernels_by_build[build]

    def paired_releases(self, package: str, version: str) -> list[str]:
        """Return the torch releases that this release of a companion goes with."""
        releases = []
        for (torch, name), companions in self._companions.items():
            if name == package and any(companion.version == version for companion in companions):
                releases.append(torch)
        return releases

    def _parse_rows(self, kind: type[_TextRow], table: str) -> list[_TextRow]:
        """Return a table's rows as structs whose fields are all text."""
        return [convert(row, kind) for row in self._tables[table]]

    @cached_property
    def caps(self) -> list[Cap]:
        return self._parse_rows(Cap, "caps")

    @cached_property
    def hazards(self) -> list[Hazard]:
        return self._parse_rows(Hazard, "hazards")

    def quirk(self, fault: str) -> Quirk:
        """Return the conditions for the fault of `doctor` that has this code."""
        return next(quirk for quirk in self._parse_rows(Quirk, "quirks") if quirk.fault == fault)

    def chips(self, device: str) -> Chips | None:
        """Return the generation of the NVIDIA card with this PCI device id, if it is known."""
        for chips in self._parse_rows(Chips, "chips"):
            if chips.first <= device <= chips.last:
                return chips
        return None

    @cached_property
    def amd_cards(self) -> list[AmdCard]:
        return self._parse_rows(AmdCard, "amd-gpus")

    @cached_property
    def intel_cards(self) -> list[IntelCard]:
        return self._parse_rows(IntelCard, "intel-gpus")

    @cached_property
    def gfx_gaps(self) -> list[GfxGap]:
        return self._parse_rows(GfxGap, "gfx-gaps")

    @cached_property
    def gfx_overrides(self) -> list[GfxOverride]:
        return self._parse_rows(GfxOverride, "gfx-overrides")

    @cached_property
    def jetpacks(self) -> list[JetPack]:
        return self._parse_rows(JetPack, "jetpacks")

    @cached_property
    def recipes(self) -> list[Recipe]:
        return self._parse_rows(Recipe, "recipes")

    @cached_property
    def extensions(self) -> list[Extension]:
        return self._parse_rows(Extension, "extensions")

    def has_cxx11_abi(self, build: Build) -> bool:
        """Return whether a Linux wheel of torch uses libstdc++'s C++11 ABI, as its extensions then must."""
        return not any(condition.applies_to(build) for condition in self._old_abi)

    @cached_property
    def _old_abi(self) -> list[Condition]:
        return self._parse_rows(Condition, "old-abi")

    @cached_property
    def pairings(self) -> list[Pairing]:
        return self._parse_rows(Pairing, "pairings")

    @cached_property
    def api_changes(self) -> list[ApiChange]:
        return self._parse_rows(ApiChange, "api-changes")

    @cached_property
    def frameworks(self) -> list[Framework]:
        return self._parse_rows(Framework, "frameworks")

    @cached_property
    def twins(self) -> list[Twin]:
        return self._parse_rows(Twin, "twins")

    def twin_of(self, name: str) -> Twin | None:
        """Return the row of a package that is only for a GPU, or None for any other package."""
        return next((twin for twin in self.twins if matches_any(name, twin.package)), None)

    @cached_property
    def conda_needs(self) -> list[CondaNeed]:
        return self._parse_rows(CondaNeed, "conda-needs")

    @cached_property
    def library_fallbacks(self) -> list[LibraryFallback]:
        return self._parse_rows(LibraryFallback, "library-fallbacks")

    @cached_property
    def engines(self) -> list[Engine]:
        return self._parse_rows(Engine, "engines")

    def engines_of(self, names: Container[str | None]) -> set[str]:
        """Return the dependencies that do these packages' GPU work."""
        return {row.engine for row in self.engines if row.package in names}

    @cached_property
    def nvidia_libraries(self) -> list[NvidiaLibrary]:
        return self._parse_rows(NvidiaLibrary, "nvidia-libraries")

    def package_needs(self, name: str, platform: str) -> list[Needs]:
        """Return what each measured release of a package needs, the newest first. `name` is in its normal form."""
        key = (name, platform)
        if key not in self._needs:
            rows = [row for row in self._tables[package_needs.TABLE] if (row["package"], row["platform"]) == key]
            self._needs[key] = package_needs.needs_in(rows)
        return list(self._needs[key])

    def measured_packages(self, platform: str) -> list[str]:
        """Return the packages that have measured releases for a platform."""
        return sorted({row["package"] for row in self._tables[package_needs.TABLE] if row["platform"] == platform})

    @cached_property
    def release_dates(self) -> dict[str, str]:
        return {row["torch"]: row["date"] for row in self._tables["releases"]}

    def usual_python(self, date: str | None) -> str:
        """Return the newest Python that most packages had wheels for on a date, or the default."""
        if not date:
            return self.default_python
        for row in reversed(self._tables["pythons"]):
            if row["usual_from"] and row["usual_from"] <= date:
                return row["python"]
        return self.pythons[0]

    @property
    def mirrors(self) -> list[Row]:
        return self._tables["mirrors"]

    def pypi_variant(self, sha256: str) -> str | None:
        """Return the variant of the torch wheel with this hash, if it is one of PyPI's."""
        for row in self._tables["pypi-wheels"]:
            if sha256[:16] in row["sha256"].split():
                return row["variant"]
        return None

    def conda_name(self, pypi_name: str) -> str:
        """Return the name that conda's channels use for a package of PyPI."""
        for row in self._tables["conda-names"]:
            if row["pypi"] == pypi_name:
                return row["conda"]
        return pypi_name

    @cached_property
    def architectures(self) -> dict[str, Architecture]:
        """The GPU architectures, by compute capability."""
        return {
            row["capability"]: Architecture(
                capability=row["capability"],
                name=row["name"],
                first_cuda=row["first_cuda"],
                last_driver=row["last_driver"] or None,
                tegra=row["tegra"] == "yes",
                generic_from_cuda=row["generic_from_cuda"] or None,
            )
            for row in self._tables["architectures"]
        }

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(
            Model(row["name"], tuple(row["capabilities"].split()), row["arch"] or None) for row in self._tables["gpus"]
        )

    @cached_property
    def _drivers(self) -> dict[str, Row]:
        return {row["cuda"]: row for row in self._tables["drivers"]}

    def driver_needs(self, cuda: str, os: str) -> DriverNeeds | None:
        """Return the drivers that a CUDA level needs.

        Return None for a level that the matrix does not know, as in a lock from a newer envgen.
        """
        row = self._drivers.get(cuda)
        if row is None or f"{os}_floor" not in row:
            return None
        return DriverNeeds(floor=row[f"{os}_floor"], full=row[f"{os}_full"])

    def has_nvcc(self, cuda: str | None) -> bool:
        """Return whether conda-forge has a compiler for this CUDA level."""
        return self._drivers.get(cuda or "", {}).get("conda_nvcc") == "yes"

    def is_newer_driver(self, driver: str, os: str) -> bool:
        """Return whether the driver's branch is later than any that the matrix knows."""
        branch = version_tuple(driver)[0]
        known_drivers = [row.get(f"{os}_full", "0") for row in self._drivers.values()]
        return all(branch > version_tuple(known)[0] for known in known_drivers)

    def cuda_level(self, driver: str, os: str) -> str | None:
        """Return the newest CUDA level that the driver supports in full."""
        column = f"{os}_full"
        levels = []
        for cuda, row in self._drivers.items():
            if column in row and at_least(driver, row[column]):
                levels.append(cuda)
        return max(levels, key=version_tuple, default=None)
