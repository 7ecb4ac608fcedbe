"""The keyword arguments of the public functions, and the frozen values that they become.

Each keyword is the command line's flag of the same name. No module outside `workflows` sees them.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict, cast

from envgen.host.model import Host
from envgen.matrix.loading import refresh_matrix
from envgen.progress import Progress, Silent
from envgen.resolve.packages import normalise
from envgen.session.machine_query import MachineQuery
from envgen.session.machine_query import StrPath as StrPath

if TYPE_CHECKING:
    from envgen.installing.lookup import EnvironmentQuery
    from envgen.installing.policy import CheckPolicy, InstallPolicy
    from envgen.session.allowed_sources import SourceOverrides
    from envgen.session.imported import FileQuery
    from envgen.session.loading import SessionInputs

_LISTS = ("hosts", "gpus", "packages", "mirrors", "via", "upgrade_packages", "extras", "groups", "trust_indexes")


class CommonOptions(TypedDict, total=False):
    progress: Progress | None


class ViaOptions(CommonOptions, total=False):
    #: `slurm`, `slurm:PARTITION` or `ssh:HOST`.
    via: Sequence[str]
    #: Options for srun, as one would type them.
    srun: str | None


class DescribedOptions(CommonOptions, total=False):
    #: Files of host JSON or pasted reports (`-` is standard input), or hosts themselves.
    hosts: Sequence[StrPath | Host]
    gpus: Sequence[str]
    driver: str | None
    platform: str | None


class MachineOptions(DescribedOptions, ViaOptions, total=False):
    """A machine that is described, or one that is reached."""


class NameOptions(CommonOptions, total=False):
    name: str | None
    dir: StrPath | None


class DetectOptions(NameOptions, MachineOptions, total=False):
    save: str | None


class SourceOptions(CommonOptions, total=False):
    mirrors: Sequence[str]
    no_pytorch_index: bool


class PlanOptions(NameOptions, MachineOptions, SourceOptions, total=False):
    packages: Sequence[str]
    backend: str | None
    torch: str | None
    python: str | None
    accelerator: str | None
    bare: bool
    toolkit: bool
    on_cpu: Sequence[str]
    as_of: str | None
    nearest: bool
    #: The project's own pyproject.toml, requirements.txt or environment.yml.
    follow: StrPath | None


class CheckOptions(NameOptions, total=False):
    locks_only: bool


class ExportOptions(NameOptions, MachineOptions, SourceOptions, total=False):
    build: str | None
    output: StrPath | None
    no_dev: bool


class WhyOptions(NameOptions, SourceOptions, total=False):
    build: str | None


class MendOptions(DescribedOptions, SourceOptions, total=False):
    """The options of `install`."""

    #: An environment's directory, or its Python.
    prefix: StrPath | None
    packages: Sequence[str]
    torch: str | None
    accelerator: str | None
    on_cpu: Sequence[str]
    dry_run: bool
    require_gpu: bool
    smoke: str | None
    force: bool
    break_system_packages: bool


class LockOptions(PlanOptions, total=False):
    extras: Sequence[str]
    groups: Sequence[str]
    upgrade: bool
    locked: bool
    prune: bool


class EnvironmentOptions(NameOptions, total=False):
    prefix: StrPath | None


class ForcedOptions(EnvironmentOptions, total=False):
    force: bool


class VerifyOptions(ForcedOptions, ViaOptions, total=False):
    require_gpu: bool
    smoke: str | None


class DoctorOptions(EnvironmentOptions, DescribedOptions, SourceOptions, total=False):
    deep: bool
    fix: bool
    #: A file of `collect_env` output or an error message; `-` is standard input.
    report: StrPath | None
    share: bool


class MatrixOptions(SourceOptions, total=False):
    #: `pip` for wheels alone, or `conda` for conda-forge alone.
    backend: str | None
    platform: str | None
    torch: str | None
    conda_architectures: bool
    #: A directory of tables to read and write, in place of the shipped ones and the overlay.
    into: StrPath | None


class MatrixUpdateOptions(MatrixOptions, total=False):
    #: GPU packages to read, such as `xformers` or `vllm==0.11.0`, in place of torch's builds.
    packages: Sequence[str]


class InstallOptions(PlanOptions, VerifyOptions, total=False):
    """The options of every command that installs."""


class EditOptions(InstallOptions, total=False):
    #: Whether the packages are conda-packages.
    conda: bool
    dev: bool
    group: str | None


class UpdateOptions(InstallOptions, total=False):
    dry_run: bool
    upgrade: bool
    upgrade_packages: Sequence[str]
    prune: bool


class BundleOptions(PlanOptions, total=False):
    output: StrPath | None
    with_python: bool
    no_dev: bool
    locked: bool
    build: str | None


class FileOptions(NameOptions, total=False):
    extras: Sequence[str]
    groups: Sequence[str]
    trust_indexes: Sequence[str]


class ImportOptions(FileOptions, total=False):
    #: An installed environment to read, in place of a file.
    prefix: StrPath | None
    backend: str | None
    torch: str | None
    python: str | None
    as_of: str | None


class CreateOptions(InstallOptions, FileOptions, total=False):
    file: StrPath | None
    #: `--from`.
    bundle: StrPath | None
    locked: bool
    build: str | None
    replace: bool
    keep: bool
    kernel: bool
    no_dev: bool


def start(options: Mapping[str, object], allowed: type) -> Progress:
    """Begin a command: check its keywords, undo what a killed run left, and return where to report progress."""
    from envgen.environments.transaction import recover

    progress = reporter(options, allowed)
    recover(progress)
    return progress


def reporter(options: Mapping[str, object], allowed: type) -> Progress:
    """Check the keywords as Python would, and return where to report progress."""
    for key, value in options.items():
        if key not in allowed.__annotations__:
            raise TypeError(f"unexpected keyword argument {key!r}")
        if key in _LISTS and isinstance(value, str):
            raise TypeError(f"{key} takes a list, not one string")
    progress: Progress = options.get("progress") or Silent()  # type: ignore[assignment]
    if damage := refresh_matrix():
        progress.warn(f"{damage.message} It is ignored. {damage.remedy}")
    return progress


def machine_query(options: CommonOptions) -> MachineQuery:
    given = cast(MachineOptions, options)
    return MachineQuery(
        hosts=tuple(given.get("hosts") or ()),
        gpus=tuple(given.get("gpus") or ()),
        driver=given.get("driver"),
        platform=given.get("platform"),
        via=tuple(given.get("via") or ()),
        srun=given.get("srun"),
    )


# The modules below are imported late, so that `plan` and `run` start without those that they do not need.


def source_overrides(options: CommonOptions) -> SourceOverrides:
    from envgen.session.allowed_sources import SourceOverrides

    given = cast(SourceOptions, options)
    return SourceOverrides(tuple(given.get("mirrors") or ()), given.get("no_pytorch_index", False))


def session_inputs(options: CommonOptions) -> SessionInputs:
    """Return what shapes the session. A command that lacks one of these keywords gets its default."""
    from envgen.session.loading import SessionInputs
    from envgen.session.request import RequestChanges

    given = cast(CreateOptions, options)
    changes = RequestChanges(
        packages=tuple(given.get("packages") or ()),
        follow=os.fspath(given.get("follow") or ""),
        extras=_names(given.get("extras")),
        with_groups=_names(given.get("groups")),
        backend=given.get("backend") or "",
        torch=(given.get("torch") or "").strip(),
        python=(given.get("python") or "").strip(),
        as_of=(given.get("as_of") or "").strip(),
        toolkit=given.get("toolkit", False),
        on_cpu=tuple(given.get("on_cpu") or ()),
        kernel=given.get("kernel", False),
        bare=given.get("bare", False),
        nearest=given.get("nearest", False),
    )
    return SessionInputs(
        name=given.get("name"),
        parent=given.get("dir"),
        changes=changes,
        accelerator=(given.get("accelerator") or "").strip().lower(),
        machine_query=machine_query(options),
        sources=source_overrides(options),
    )


def _names(values: Sequence[str] | None) -> tuple[str, ...]:
    """Return the names of extras or groups. Each value may list several with commas."""
    return tuple(normalise(name.strip()) for name in ",".join(values or ()).split(",") if name.strip())


def environment_query(options: EnvironmentOptions) -> EnvironmentQuery:
    from envgen.installing.lookup import EnvironmentQuery

    return EnvironmentQuery(name=options.get("name"), parent=options.get("dir"), prefix=options.get("prefix"))


def check_policy(options: VerifyOptions | MendOptions) -> CheckPolicy:
    from envgen.installing.policy import CheckPolicy

    return CheckPolicy(require_gpu=options.get("require_gpu", False), smoke=options.get("smoke"))


def install_policy(options: InstallOptions) -> InstallPolicy:
    """Return the part of the policy that every command which installs has keywords for."""
    from envgen.installing.policy import InstallPolicy

    return InstallPolicy(prefix=options.get("prefix"), checks=check_policy(options), force=options.get("force", False))


def file_query(options: FileOptions) -> FileQuery:
    from envgen.session.imported import FileQuery

    return FileQuery(
        extras=tuple(options.get("extras") or ()),
        groups=tuple(options.get("groups") or ()),
        trusted_indexes=tuple(options.get("trust_indexes") or ()),
    )
