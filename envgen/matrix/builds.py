"""A torch build, and the rows that describe its companions, bounds and known faults."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct, field
from msgspec.structs import replace

from envgen.accelerator import Accelerator, parse_accelerator
from envgen.matrix.conditions import Condition
from envgen.versions import series

PYPI = "pypi"
PYTORCH_INDEX = "pytorch-index"
PYTORCH_CHANNEL = "pytorch-channel"
CONDA_FORGE = "conda-forge"
AMD_INDEX = "amd-index"
JETSON_INDEX = "jetson-index"
#: The indexes of wheels that a plain `pip install` does not ask.
MAKERS_INDEXES = (PYTORCH_INDEX, AMD_INDEX, JETSON_INDEX)
WHEEL_SOURCES = (PYPI, *MAKERS_INDEXES)
CONDA_SOURCES = (CONDA_FORGE, PYTORCH_CHANNEL)
#: Anaconda's channel, which has terms of service.
DEFAULTS = "defaults"
CPU = "cpu"
ANY_ROCM = "rocm"
TRITON = "triton"
#: The name under which Triton is published for Windows.
TRITON_WINDOWS = "triton-windows"


def cuda_version_of(variant: str) -> str | None:
    """Return the CUDA version of a variant, as 12.6 for cu126, or None if it has none."""
    return parse_accelerator(variant).cuda_version


class Build(Struct, frozen=True, omit_defaults=True):
    """A torch release compiled for one accelerator and platform, as one source publishes it."""

    torch: str
    variant: str
    platform: str
    source: str
    python_min: str
    python_max: str
    #: Whether the file name carries the variant as a local version, as in `+cu126`.
    tagged: bool = False
    #: Compute capabilities with compiled kernels, and those with PTX alone.
    sass: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    #: For ROCm, the targets that it is compiled for.
    gfx: tuple[str, ...] = ()
    glibc: str | None = None
    macos: str | None = None
    confidence: str = "sourced"

    @property
    def accelerator(self) -> Accelerator:
        return parse_accelerator(self.variant)

    @property
    def cuda(self) -> str | None:
        """The version of CUDA, if any. To tell a GPU build from a CPU build, ask `accelerator`."""
        return self.accelerator.cuda_version

    def is_variant(self, variant: str) -> bool:
        """Return whether it is of this variant. A plain `rocm` stands for any version."""
        return variant == self.variant or (variant == ANY_ROCM and self.accelerator.is_rocm)

    @property
    def os(self) -> str:
        return self.platform.partition("-")[0]

    @property
    def label(self) -> str:
        return f"{self.torch}+{self.variant}"


def for_python(build: Build, python: str) -> Build:
    """Return the build as it would be if it came for this Python alone."""
    return replace(build, python_min=series(python), python_max=series(python))


class Companion(Struct, frozen=True):
    """A release of torchvision or torchaudio that goes with a torch release."""

    package: str
    version: str
    #: The variants that this pairing is for, or with a `!` is not for. Empty means all.
    variants: tuple[str, ...]
    #: Whether one file serves every variant, so that it has no local tag.
    variant_free: bool
    #: `platform` or `platform:python` where PyPI has torch but not this.
    pypi_gaps: tuple[str, ...]
    #: Whether its file name lacks the local tag, even where torch's has one.
    untagged: bool = False
    #: A further conda channel that it needs, and the dependency that only that channel has.
    channel: str = ""
    dependency: str = ""

    def suits(self, variant: str) -> bool:
        """Return whether this pairing is for the variant."""
        if f"!{variant}" in self.variants:
            return False
        included = [name for name in self.variants if not name.startswith("!")]
        return not included or variant in included


class CompanionException(Condition, frozen=True):
    """A case in which a source publishes a companion differently from the usual pairing."""

    package: str
    #: The release that the source has instead, or `none` if it has no build at all.
    version: str
    #: `no` where the file name has no local tag.
    tagged: str
    channel: str
    dependency: str

    def apply(self, companion: Companion) -> Companion:
        """Return the companion as this source publishes it."""
        return replace(
            companion,
            version=self.version or companion.version,
            untagged=self.tagged == "no",
            channel=self.channel,
            dependency=self.dependency,
        )


class CompanionKernels(Condition, frozen=True):
    """The GPU code in PyTorch's own builds of the companions. One script compiles them all."""

    sass: tuple[str, ...]
    ptx: tuple[str, ...]

    def applies_to(self, build: Build) -> bool:
        if not build.accelerator.is_cuda:
            return False
        # conda-forge compiles its companions with its own recipes.
        return build.source != CONDA_FORGE and super().applies_to(build)


class Cap(Condition, frozen=True, kw_only=True):
    """An upper bound on a package, which a build needs and does not declare."""

    package: str
    limit: str
    source: str = field(default="", name="sources")
    #: The package that brings it into the environment. If empty, it is bounded only where present.
    needed_by: str
    why: str


class Extension(Condition, frozen=True):
    """One way in which a torch extension can work. Its `capability` must hold for every GPU."""

    package: str
    versions: str
    #: Its name on PyPI, where that holds the CUDA level.
    project: str
    #: Where its wheels are, if not on PyPI.
    page: str
    #: `yes` if its wheels are tagged with their torch and accelerator, as on Astral's index.
    prebuilt: str
    #: A dependency that must come from PyTorch's index.
    brings: str
    #: When it is compiled: `always`, `if-toolkit`, or empty for never.
    compile: str
    #: The packages and the environment variables that compiling it needs.
    requires: str
    variables: str

    @property
    def is_per_build(self) -> bool:
        """Whether its name or its files depend on the build, so that no one page of PyPI lists them."""
        return bool(self.page or self.prebuilt or self.project or self.compile)

    def _allows_capabilities(self, capabilities: Iterable[str]) -> bool:
        return all(map(self.allows_capability, capabilities))


class Recipe(Condition, frozen=True):
    """How to ask a conda channel for a build. `{cuda}` stands for 11.3, and `{flat}` for 113."""

    #: `cuda`, `cpu`, or `tegra` for a build with nothing but Jetson kernels.
    kind: str
    #: What is added to the names of pytorch and torchvision.
    suffix: str
    build: str
    companion_build: str
    selector: str
    channels: str


class Quirk(Condition, frozen=True):
    """The builds and GPUs to which a fault of `doctor` is confined."""

    fault: str
    #: A version that the fault's own check compares with.
    limit: str


class Hazard(Condition, frozen=True):
    """A pairing of build and machine that passes every rule and is still known to break."""

    why: str
