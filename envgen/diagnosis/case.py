"""The facts that a diagnosis is made from: a machine, an environment, and error messages."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from envgen.diagnosis.log import Log, read_log
from envgen.environments.registry import EnvironmentRecord
from envgen.errors import DriverBroken
from envgen.host.cuda import CudaStart
from envgen.host.model import Host
from envgen.matrix.builds import AMD_INDEX, Build, Cap, Quirk
from envgen.matrix.tables import Matrix
from envgen.native.model import Contents, Needs
from envgen.resolve.candidate import caps_for
from envgen.resolve.other_gpus import targets_of
from envgen.resolve.rules import within
from envgen.text import read_or_empty
from envgen.versions import release_of


class ExaminedMachine(Struct, frozen=True):
    """A host, and the state of its driver."""

    host: Host
    #: Whether envgen runs on it, so that its files and variables can be read.
    is_local: bool = False
    #: Why its driver could not be read.
    driver_error: DriverBroken | None = None
    cuda: CudaStart | None = None
    warnings: tuple[str, ...] = ()
    #: The one of `warnings` that says that the driver cannot reach some of its GPUs.
    lost_gpu_warning: str | None = None
    #: The flags that have described it, which a command in a remedy must repeat.
    flags: tuple[str, ...] = ()


class Package(Struct, frozen=True):
    """A wheel or a conda package in the examined environment."""

    name: str
    version: str
    #: Its dist-info directory, or its record in conda-meta. None in a report.
    metadata_path: Path | None = None
    #: The build string and channel of a conda package.
    build: str = ""
    channel: str = ""

    def read_metadata(self, name: str) -> str:
        """Return the text of a file in its dist-info directory. It is empty if there is none."""
        if self.metadata_path is None:
            return ""
        return read_or_empty(self.metadata_path / name)


class CompiledPackage(Struct, frozen=True):
    """A Python package with shared libraries, and what the reader found in them."""

    package: Package
    #: Its libraries, each with the size that its RECORD gives.
    sizes: dict[Path, int | None]
    #: Both are empty if none of its libraries has to do with CUDA or torch.
    contents: Contents
    needs: Needs

    @property
    def name(self) -> str:
        return self.package.name

    def __str__(self) -> str:
        return f"{self.package.name} {self.package.version}"


class Torch(Struct, frozen=True):
    """The torch of the examined environment."""

    #: The value of `torch.__version__`.
    version: str
    #: What the resolver's rules check.
    build: Build
    #: The directory of the `torch` package. None in a report.
    directory: Path | None = None
    #: Where the facts of `build` come from.
    evidence: tuple[str, ...] = ()


class Python(Struct, frozen=True):
    """The interpreter of the examined environment."""

    executable: Path | None = None
    version: str | None = None
    bits: int = 64
    #: sys.path, without the working directory.
    path: tuple[Path, ...] = ()
    user_site: Path | None = None
    #: What it printed, if it failed to start.
    failure: str = ""

    @property
    def site_directories(self) -> list[Path]:
        """The site-packages and dist-packages directories on its search path."""
        return [directory for directory in self.path if directory.name.endswith("-packages")]


class ExaminedEnvironment(Struct, frozen=True, kw_only=True):
    """An environment, as its files or a pasted report describe it."""

    #: None in a report.
    prefix: Path | None = None
    python: Python = Python()
    #: Python packages and conda packages, by name.
    packages: dict[str, Package] = {}
    conda: dict[str, Package] = {}
    #: The Python packages with shared libraries, by name. It is empty in a report.
    compiled: dict[str, CompiledPackage] = {}
    torch: Torch | None = None
    #: `pip`, `uv` or `conda`: what installed torch, or else made the environment.
    installer: str = "pip"
    #: envgen's record of it, if envgen made it.
    record: EnvironmentRecord | None = None
    #: Whether it is what `python` should mean in this shell.
    active: bool = False
    #: The libraries that torch links to, each with the file that the loader finds for it, if any.
    linked: dict[str, Path | None] = {}
    #: Whether collect_env could import torch, and whether CUDA was available to it.
    imports: bool | None = None
    sees_gpu: bool | None = None

    @property
    def torch_directory(self) -> Path | None:
        return self.torch.directory if self.torch else None

    def find_package(self, name: str) -> Package | None:
        """Return the Python package of that name, or else the conda package."""
        return self.packages.get(name) or self.conda.get(name)


class Case(Struct, frozen=True):
    """Everything that a fault's detector may look at."""

    machine: ExaminedMachine
    env: ExaminedEnvironment
    matrix: Matrix
    #: Error messages: pasted ones, or those of failed checks.
    messages: str = ""
    #: The part of `messages` that the user pasted.
    report: str = ""

    @property
    def log(self) -> Log:
        return read_log(self.messages)

    @property
    def host(self) -> Host:
        return self.machine.host

    @property
    def build(self) -> Build | None:
        return self.env.torch.build if self.env.torch else None

    @property
    def cuda_build(self) -> Build | None:
        """The installed build, if it is a CUDA build."""
        if self.build and self.build.accelerator.is_cuda:
            return self.build
        return None

    @property
    def has_amd_or_intel_build(self) -> bool:
        return self.build is not None and self.build.accelerator.is_amd_or_intel

    @property
    def installed_companions(self) -> tuple[str, ...]:
        """The names of torch's companions that are installed as Python packages."""
        return tuple(name for name in self.matrix.companion_names if name in self.env.packages)

    @property
    def missing_device_packages(self) -> list[str]:
        """The packages with this machine's kernels that AMD's own build of torch needs, and does not have."""
        if self.build is None or self.build.source != AMD_INDEX:
            return []
        needed = [f"amd-torch-device-{target}" for target in targets_of([self.host])]
        return [name for name in needed if name not in self.env.packages]

    @property
    def cuda_status(self) -> int | None:
        """What cuInit returned, if it was called and did return."""
        return self.machine.cuda.status if self.machine.cuda else None

    @property
    def libcuda(self) -> str:
        """The path of the libcuda that was loaded. It is empty if that is not known."""
        return self.machine.cuda.library if self.machine.cuda else ""

    @property
    def libcuda_facts(self) -> tuple[str, str]:
        """Which libcuda was loaded and what cuInit returned, as evidence."""
        return f"libcuda is {self.libcuda}", f"cuInit returns {self.cuda_status}"

    @property
    def uses_compat(self) -> bool:
        """Whether the loaded libcuda is NVIDIA's forward-compatibility library."""
        return bool(self.machine.cuda and self.machine.cuda.is_compat)

    def release_of(self, name: str) -> str | None:
        """Return the installed release of a package, if it is known."""
        if name == "torch" and self.build:
            return self.build.torch
        package = self.env.find_package(name)
        return release_of(package.version) if package else None

    def exceeded_caps(self, build: Build) -> Iterator[tuple[Cap, Package]]:
        """Yield each installed package that is too new for a build, after its upper bound."""
        for cap in caps_for(build, [self.host], self.matrix):
            package = self.env.find_package(cap.package)
            is_needed = cap.needed_by == "torch" or cap.needed_by in self.env.packages
            if package is None or not is_needed:
                continue
            release = release_of(package.version)
            if release and not within(release, cap.limit):
                yield cap, package

    def quirk(self, code: str) -> Quirk | None:
        """Return the matrix's row for a fault, if the build and the machine meet its conditions."""
        row = self.matrix.quirk(code)
        gpu_names = [gpu.name or "" for gpu in self.host.gpus or ()]
        if self.build is None or not row.applies_on(self.build, gpu_names=gpu_names):
            return None
        return row
