"""`create`: from nothing, or from a committed lock, to a verified environment."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from envgen.backends.protocol import Backend
from envgen.errors import BadInput, InstallFailed, NoBuild
from envgen.folders import absolute
from envgen.host.model import Host
from envgen.host.system import this_system
from envgen.installed.kernels import kernel_of, register_kernel
from envgen.installed.registry import (
    MARKER_FILE,
    Environment,
    Marker,
    entry_file,
    environment_at,
    known_environments,
    work_folder,
)
from envgen.installed.transaction import Transaction, transaction
from envgen.matrix.tables import load_matrix
from envgen.project.builds import BuildFolder
from envgen.resolve import rules
from envgen.text import listing
from envgen.versions import dotted
from envgen.workflows.detect import is_described
from envgen.workflows.fitting import target_on
from envgen.workflows.folders import open_backend, publish
from envgen.workflows.lock import Locks, committed_locks, ensure_locks, stale
from envgen.workflows.options import CreateOptions, begin
from envgen.workflows.setting import Setting, load_setting
from envgen.workflows.summary import announce
from envgen.workflows.verify import Verified, machine_to_check, run_checks

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Created(Verified, frozen=True):
    #: False if the environment already matched the lock. Unless the machine has changed, it is then
    #: not verified again either, and `verification` is the last one's result.
    changed: bool
    name: str
    python: Path
    activate: str
    #: The project's folder, if this run changed anything in it.
    commit: Path | None
    #: The name of its Jupyter kernel, if it has one.
    kernel: str | None
    #: Where its nvcc and headers are, if it has them.
    cuda_home: str | None


def create(**options: Unpack[CreateOptions]) -> Created:
    """Lock if no lock fits, install, and verify. A failure leaves the old environment and locks as they were."""
    setting = load_setting(options, begin(options, CreateOptions))
    hosts = _with_this_system(setting.hosts())
    read_only = options.get("locked") or options.get("build")
    with open_backend(setting) as backend:
        prefix = absolute(options.get("prefix") or _own_prefix(setting) or backend.default_prefix())
        with transaction([prefix] if read_only else [prefix, setting.project.folder], InstallFailed) as changes:
            present = _replaceable(prefix, setting, options.get("replace", False))
            locks = _locks(setting, backend, hosts, options)
            build, target = locks.served[0]
            announce(build, target, setting.progress)
            machine = machine_to_check(build.record, None if is_described(options) else hosts[0], setting.progress)
            changed = not (present and _matches(present, build, setting, backend))
            environment = present if present and not changed else _install(changes, setting, backend, build, prefix)
            require_gpu = options.get("require_gpu", False)
            if not _still_verified(environment, machine, require_gpu):
                environment = run_checks(environment, backend, machine, setting.progress)
            assert environment.marker.verification
            result = Verified(prefix, target, environment.marker.verification)
            failure = result.failure(require_gpu)
            if failure and not options.get("keep"):
                if changed:
                    failure.remedy += " Nothing was changed; --keep leaves the new environment in place to look into."
                raise failure
            changes.write(entry_file(prefix), os.fsencode(prefix))
            if options.get("kernel") and not failure:
                register_kernel(
                    changes, setting.project.name, prefix, backend.python(prefix), backend.variables(prefix)
                )
            wrote = not read_only and not failure and publish(changes, setting, locks.new, locks.old)
        backend.set_listed(prefix, True)
        if failure:
            failure.remedy += f" The environment is kept at {prefix}; `envgen verify --prefix` checks it again."
            raise failure
        return Created(
            prefix,
            target,
            result.verification,
            changed,
            setting.project.name,
            backend.python(prefix),
            backend.activation(prefix),
            setting.project.folder if wrote else None,
            kernel.name if (kernel := kernel_of(prefix)) else None,
            backend.variables(prefix).get("CUDA_HOME") if build.record.toolkit else None,
        )


def _with_this_system(hosts: Sequence[Host]) -> list[Host]:
    """The first host is the one installed for. Its packages must load on this system's glibc too."""
    system = this_system()
    own = next((host for host in hosts if host.platform == system.platform), None)
    if own is None:
        raise BadInput(
            f"An environment for {hosts[0].platform} cannot be installed on {system.platform}.",
            "Run `envgen lock` with these options here, and `envgen create` on that machine.",
        )
    glibc = min(filter(None, (own.glibc, system.glibc)), key=dotted, default=None)
    return [replace(own, glibc=glibc, musl=own.musl or system.musl), *(host for host in hosts if host != own)]


def _own_prefix(setting: Setting) -> Path | None:
    """Where this project's environment of this kind already is, if it has just one."""
    own = [
        each.prefix
        for each in known_environments()
        if each.marker.project == str(setting.project.folder)
        and (each.marker.record.backend == "pip") == (setting.request.backend == "pip")
    ]
    return own[0] if len(own) == 1 else None


def _replaceable(prefix: Path, setting: Setting, allowed: bool) -> Environment | None:
    present = environment_at(prefix)
    if present is None and prefix.exists() and (not prefix.is_dir() or any(prefix.iterdir())):
        raise BadInput(
            f"{prefix} exists and was not made by envgen, which therefore will not replace it.",
            "Choose another --name or --prefix, or move it away.",
        )
    if setting.project.folder.is_relative_to(prefix):
        raise BadInput(f"The project lies inside {prefix}, which is replaced whole.", "Choose another --prefix.")
    if present and present.marker.project != str(setting.project.folder) and not allowed:
        raise BadInput(
            f"{prefix} belongs to {present.owner}.", "Pass --replace to take it over, or --prefix to make another."
        )
    return present


def _locks(setting: Setting, backend: Backend, hosts: Sequence[Host], options: CreateOptions) -> Locks:
    if name := options.get("build"):
        return _named_lock(setting, hosts[0], Path(name).name)
    return committed_locks(setting, hosts) if options.get("locked") else ensure_locks(setting, backend, hosts)


def _named_lock(setting: Setting, host: Host, name: str) -> Locks:
    builds = {build.path.name: build for build in setting.builds() if build.record.locked}
    if name not in builds:
        remedy = f"Choose {listing(builds, 'or')}." if builds else "Run `envgen lock` first."
        raise BadInput(f"{setting.project.folder} has no locked build named {name!r}.", remedy)
    build = builds[name]
    if not build.is_current(setting.request):
        raise stale(setting, build, host)
    needs = build.record.needs
    if needs.platform != host.platform:
        raise BadInput(f"{name} is not for {host.platform}.", "Leave out --build.")
    if faults := rules.violations(needs, host, load_matrix()):
        raise NoBuild(f"{name} {faults[0].text}.", "Leave out --build.", [fault.cause for fault in faults])
    return Locks([(build, target_on(build, host, setting.wanted(host, needs.variant)))], [], [])


def _matches(present: Environment, build: BuildFolder, setting: Setting, backend: Backend) -> bool:
    marker = present.marker
    return (
        marker.project == str(setting.project.folder)
        and (marker.record.locked, marker.record.backend) == (build.record.locked, build.record.backend)
        and present.sound
        and backend.is_whole(build, present.prefix)
    )


def _still_verified(environment: Environment, machine: Host | None, require_gpu: bool) -> bool:
    last = environment.marker.verification
    if last is None or environment.marker.verified_on != machine:
        return False
    pending = last.status == "gpu-not-checked" and machine is not None and bool(machine.gpus)
    return not pending and (last.gpu_checked or not require_gpu)


def _install(changes: Transaction, setting: Setting, backend: Backend, build: BuildFolder, prefix: Path) -> Environment:
    work, project = work_folder(prefix), setting.project
    changes.make_folder(work)
    staging = changes.scratch(work)
    backend.prepare(build, staging, prefix)
    marker = Marker(name=project.name, project=str(project.folder), build=build.path.name, record=build.record)
    Environment(staging, marker).save()
    present = environment_at(prefix)
    # One that was kept after failing must not push out the last that worked.
    worth_keeping = present is not None and (present.sound or not (work / "previous").exists())
    changes.set_aside(prefix, work, keep_at=work / "previous" if worth_keeping else None, proof=MARKER_FILE)
    staging.rename(prefix)
    backend.finish(build, prefix)
    setting.progress.step("Installed", str(prefix))
    return Environment(prefix, marker)
