"""A lock's directory: plan.json, the files that it describes, and whether they are still current."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from envgen.accelerator import GFX
from envgen.errors import BadInput
from envgen.host.model import Host, parse_platform
from envgen.matrix.builds import Build
from envgen.native.model import Needs
from envgen.project.layout import EnvironmentDir
from envgen.project.local_packages import dependencies_hash
from envgen.resolve.request import Request
from envgen.resolve.target import Target
from envgen.stored import damaged, parse_stored
from envgen.system.paths import stays_inside
from envgen.text import has_conflict, read_text
from envgen.versions import is_dotted, series

FORMAT = 1
PLAN_FILE = "plan.json"
VERIFY_FILE = "verify.py"
#: The settings that do not decide the lock, or only through the others.
_NOT_LOCKED = ("mirrors", "variables", "follows", "extras", "with-groups", "dated-by")
_DAMAGED_REMEDY = "Restore it from version control, or delete its directory and run `envgen lock`."


class DirectPackage(Struct, frozen=True, omit_defaults=True):
    """A package that the request itself asks for, and that verification imports."""

    name: str
    #: Its name to conda, if conda installs it.
    conda: str = ""
    #: Whether `name` is the path or URL that it comes from, since only the installed package tells its name.
    origin: bool = False
    #: Whether it may rightly be absent: a marker can hinge on a patch release, and a URL be installed apart.
    optional: bool = False
    #: Whether it was asked for with an extra that selects a build for the CPU or a TPU.
    cpu: bool = False
    #: Whether only a dependency group asks for it.
    dev: bool = False


class LockMetadata(Struct, frozen=True, kw_only=True):
    """The content of plan.json."""

    format: int = FORMAT
    backend: str
    target: Target
    #: What it needs of a host: the matrix's row, with the glibc or macOS that all its packages need.
    build: Build = field(name="needs")
    #: The machines that it was made for.
    hosts: tuple[Host, ...]
    #: Whether it was made for use without a GPU, even if it is a CUDA build.
    for_cpu: bool = False
    #: Whether its other packages were locked for the GPU. The first release did not record that.
    uses_cuda: bool = False
    #: The `--accelerator` of the run that made it, which holds when it is locked again.
    accelerator_flag: str | None = None
    #: Whether it holds an nvcc.
    toolkit: bool = False
    direct: tuple[DirectPackage, ...] = ()
    #: The request's `imports`.
    imports: tuple[str, ...] = ()
    #: The packages that could use a GPU, and that this lock leaves on the CPU.
    on_cpu: tuple[str, ...] = ()
    #: What the requested packages with GPU code need of a machine, beyond what torch does.
    package_needs: tuple[Needs, ...] = ()
    #: The requested packages that work without their compiled code, which is therefore not judged.
    optional_code: tuple[str, ...] = ()
    #: The packages whose version depends on torch or on the GPU, in a way that other solvers do not see.
    tied_to_torch: tuple[str, ...] = ()
    #: By top-level module, the NVIDIA libraries that are loaded before it.
    preload: dict[str, tuple[str, ...]] = {}
    request_hash: str
    #: By its path from the project's root, the `dependencies_hash` of each local package that was solved.
    local_dependencies: dict[str, str] = {}
    #: The names of the rendered files.
    rendered: tuple[str, ...]
    #: The hash of each locked file; empty where the build is only rendered.
    locked: dict[str, str] = {}
    #: The hash of each rendered file, as the lock left it.
    rendered_hashes: dict[str, str] = {}
    package_count: int = 0
    download_bytes: int = 0

    @property
    def serves_gpu(self) -> bool:
        """Whether its packages are for a GPU. A lock of the first release shows that only by `for_cpu`."""
        return self.uses_cuda or not (self.build.accelerator.is_cpu or self.for_cpu)

    @property
    def is_cpu_only(self) -> bool:
        """Whether it was made for the CPU with packages that a GPU needs in another form, whatever its torch."""
        return self.for_cpu and not self.uses_cuda and bool(self.on_cpu)

    def is_for(self, request: Request) -> bool:
        """Return whether it was made for `request`, however either spells the date of `as-of`."""
        spellings = (replace(request, as_of=text) for text in _date_spellings(request))
        return any(request_hash(spelling) == self.request_hash for spelling in spellings)


class Lock(Struct, frozen=True):
    """A lock's metadata and files, whether read from the project or about to be written to it."""

    path: Path
    metadata: LockMetadata
    files: dict[str, str]

    @property
    def is_edited(self) -> bool:
        """Whether a locked file is missing, or no longer has its hash."""
        return any(text_hash(self.files.get(name, "")) != digest for name, digest in self.metadata.locked.items())

    @property
    def is_renamed(self) -> bool:
        """Whether the user gave the directory its name, by copying or renaming. envgen then never changes it."""
        return self.path.name != self.usual_name

    @property
    def usual_name(self) -> str:
        """The name that envgen gives the directory."""
        build = self.metadata.build
        return f"{build.platform}-torch{series(build.torch)}-{build.variant}"

    def is_current(self, request: Request) -> bool:
        """Return whether it is locked, unedited, and made for `request` and for the local packages as they are."""
        is_for_request = bool(self.metadata.locked) and not self.is_edited and self.metadata.is_for(request)
        return is_for_request and not self.changed_local_packages

    @property
    def changed_local_packages(self) -> list[str]:
        """The paths of the local packages that declare other dependencies now. A bundle comes without them."""
        root = EnvironmentDir(self.path.parent).root
        recorded = self.metadata.local_dependencies
        return [
            path for path in recorded if (root / path).is_dir() and dependencies_hash(root / path) != recorded[path]
        ]

    @property
    def plan_text(self) -> str:
        """The content of plan.json."""
        return json.dumps(msgspec.to_builtins(self.metadata), indent=2) + "\n"


def text_hash(text: str) -> str:
    """Return a hash that ignores line ends, blank lines and trailing spaces, which editors and git change unasked."""
    from hashlib import sha256

    lines = [line.rstrip() for line in text.splitlines() if line.strip()]
    return sha256("\n".join(lines).encode()).hexdigest()


def request_hash(request: Request) -> str:
    """Return the hash of the settings that decide the lock.

    Settings at their default are left out, so that adding a new one changes no hash.
    """
    default = msgspec.to_builtins(Request())
    settings = {}
    for key, value in msgspec.to_builtins(request).items():
        if key in _NOT_LOCKED or value == default[key]:
            continue
        if key == "groups":
            value = sorted({package for packages in value.values() for package in packages})
        settings[key] = sorted(value) if isinstance(value, tuple | list) else value
    return text_hash(json.dumps(settings, sort_keys=True))


def _date_spellings(request: Request) -> Iterator[str | None]:
    """Yield `as-of` as it is written, and then in the other forms that it may have had. The hash is of its text."""
    yield request.as_of
    if request.date:
        padded = request.date.split("-")
        for parts in (padded, [part.lstrip("0") for part in padded]):
            yield from (separator.join(parts) for separator in "-/.")


def load_locks(directory: EnvironmentDir) -> list[Lock]:
    """Read all the environment's locks, current or not, in the order of their names."""
    locks = []
    for plan_file in sorted(directory.path.glob(f"[!.]*/{PLAN_FILE}")):
        path = plan_file.parent
        if path == directory.hosts_directory:
            continue
        metadata = _load_metadata(plan_file)
        files = {name: read_text(path / name) for name in metadata.locked if (path / name).is_file()}
        locks.append(Lock(path, metadata, files))
    return locks


def _load_metadata(path: Path) -> LockMetadata:
    text = read_text(path)
    if has_conflict(text):
        raise BadInput(
            f"{path} has a merge conflict.",
            "Run `envgen lock`, which resolves it and keeps the versions and machines of both sides.",
        )
    return parse_metadata(text, path)


def parse_metadata(text: str, path: Path) -> LockMetadata:
    """Parse the text of a plan.json. Raise BadInput if it is damaged."""
    metadata = parse_stored(text, LockMetadata, FORMAT, path, _DAMAGED_REMEDY)
    try:
        _check_values(metadata)
    except ValueError as error:
        raise damaged(path, error, _DAMAGED_REMEDY) from error
    return metadata


def _check_values(metadata: LockMetadata) -> None:
    """Raise ValueError for a value that is unfit for the paths, commands and comparisons that it goes into."""
    build = metadata.build
    if not _has_dotted_versions(metadata):
        raise ValueError("a version in it is not a dotted number")
    platforms = (build.platform, metadata.target.platform, *(host.platform for host in metadata.hosts))
    if not all(map(_is_platform, platforms)):
        raise ValueError("it names an unknown platform")
    if build.cuda and not build.sass:
        raise ValueError("it names no GPU")
    if not all(re.fullmatch(GFX, target) for target in build.gfx):
        raise ValueError("it names an unknown kind of gfx target")
    if not all(map(_is_valid, metadata.package_needs)):
        raise ValueError("a package's GPU architecture or CUDA version is not a dotted number")
    if not all(_is_plain_file_name(file) for files in metadata.preload.values() for file in files):
        raise ValueError("it names a library outside its directory")
    if not metadata.hosts:
        raise ValueError("it names no host")
    if not all(map(_is_plain_file_name, (*metadata.rendered, *metadata.locked, *metadata.rendered_hashes))):
        raise ValueError("it names a file outside its directory")


def _has_dotted_versions(metadata: LockMetadata) -> bool:
    build = metadata.build
    any_length = [metadata.target.torch, build.torch, *filter(None, (build.glibc, build.macos, build.cuda))]
    two_numbers = [build.python_min, build.python_max, *build.sass, *build.ptx]
    return (
        all(map(is_dotted, any_length))
        and is_dotted(metadata.target.python, 2)
        and all(is_dotted(version, 2, 2) for version in two_numbers)
    )


def _is_valid(needs: Needs) -> bool:
    for code in needs.code:
        if not all(is_dotted(target.rstrip("af"), 2, 2) for target in (*code.sass, *code.ptx)):
            return False
        if not all(is_dotted(cuda, 1, 2) for cuda in (code.cuda, code.for_cuda) if cuda is not None):
            return False
    return True


def _is_platform(text: str) -> bool:
    """Return whether `text` is a known platform, in its usual spelling."""
    try:
        return "-".join(parse_platform(text)) == text
    except BadInput:
        return False


def _is_plain_file_name(name: str) -> bool:
    return "/" not in name and not name.startswith(".") and stays_inside(name) and len(name.encode()) <= 255
