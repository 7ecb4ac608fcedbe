"""Putting a lock together in memory: first its draft, then its locked files."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from envgen.backends import toolkit
from envgen.backends.protocol import GpuPackages, LockedFiles, Locker
from envgen.host.model import Host
from envgen.lockfiles.requirements import REQUEST_FILE
from envgen.matrix.builds import AMD_INDEX, Build
from envgen.project.local_packages import dependencies_hash
from envgen.project.locks import VERIFY_FILE, Lock, LockMetadata, request_hash, text_hash
from envgen.resolve.candidate import Candidate
from envgen.resolve.explain import explain
from envgen.resolve.other_gpus import targets_of
from envgen.resolve.package_outlook import ptx_warnings
from envgen.resolve.packages import parse_package
from envgen.resolve.plan import Plan
from envgen.resolve.target import Target
from envgen.session.session import Session
from envgen.verification.direct import direct_packages
from envgen.verification.script import script_beside_plan
from envgen.versions import version_tuple

_NOTHING_READ = GpuPackages()


def render_draft(
    session: Session,
    locker: Locker,
    plan: Plan,
    candidate: Candidate,
    accelerator: str | None,
    packages: GpuPackages = _NOTHING_READ,
) -> Lock:
    """Return the draft for a build of the plan: the files that state the request, with nothing locked.

    `packages` is what locking has found, where that has been done.
    """
    request = session.request
    target = _with_packages(explain(plan, candidate), plan, packages)
    has_toolkit = toolkit.is_requested(request, candidate)
    direct = direct_packages(request, target)
    files = {**locker.render(candidate), VERIFY_FILE: script_beside_plan(target)}
    metadata = LockMetadata(
        backend=request.backend,
        target=target,
        build=candidate.build,
        hosts=plan.hosts,
        for_cpu=plan.is_for_cpu,
        accelerator_flag=accelerator,
        toolkit=has_toolkit,
        uses_cuda=candidate.uses_cuda,
        direct=direct,
        imports=request.imports,
        on_cpu=packages.on_cpu,
        package_needs=packages.needs,
        optional_code=packages.optional_code,
        tied_to_torch=packages.tied_to_torch,
        preload=packages.preload,
        request_hash=request_hash(request),
        local_dependencies=_local_dependencies(session),
        rendered=tuple(files),
        rendered_hashes={name: text_hash(text) for name, text in files.items()},
    )
    return Lock(session.directory.path / candidate.lock_name, metadata, files)


def complete_draft(draft: Lock, locked: LockedFiles, also_for_cpu: bool) -> Lock:
    """Return the lock that the draft becomes with its locked files."""
    metadata = draft.metadata
    # requirements.in would only repeat the request, and change with every package.
    rendered = tuple(name for name in metadata.rendered if name != REQUEST_FILE)
    files = {name: draft.files[name] for name in rendered} | locked.files
    locked_names = [name for name in locked.files if name not in rendered]
    metadata = replace(
        metadata,
        target=replace(metadata.target, warnings=(*metadata.target.warnings, *locked.warnings)),
        build=_narrowed(metadata.build, locked, metadata.hosts),
        for_cpu=metadata.for_cpu or also_for_cpu,
        locked={name: text_hash(files[name]) for name in locked_names},
        rendered=rendered,
        rendered_hashes={name: text_hash(files[name]) for name in rendered},
        package_count=locked.package_count,
        download_bytes=locked.download_bytes,
    )
    return Lock(draft.path, metadata, files)


def superseded_drafts(locks: Sequence[Lock], hosts: Sequence[Host]) -> list[Lock]:
    """Return the drafts that were rendered for none but these hosts."""
    return [lock for lock in locks if not lock.metadata.locked and set(lock.metadata.hosts) <= set(hosts)]


def _local_dependencies(session: Session) -> dict[str, str]:
    root = session.directory.root
    paths = [package.path for package in map(parse_package, session.request.effective_packages) if package.path]
    return {path: dependencies_hash(root / path) for path in paths if (root / path).is_dir()}


def _with_packages(target: Target, plan: Plan, packages: GpuPackages) -> Target:
    warnings = ptx_warnings(packages.needs, plan.ranked[0], plan.hosts, plan.matrix)
    return replace(
        target,
        reasons=(*target.reasons, *packages.reasons),
        warnings=(*target.warnings, *warnings),
        substitutes={**target.substitutes, **packages.with_extras, **packages.left_out},
    )


def _narrowed(build: Build, locked: LockedFiles, hosts: Sequence[Host]) -> Build:
    """Return the build with the system and the GPUs that all the locked packages support."""
    if locked.system and build.os == "linux":
        build = replace(build, glibc=max(build.glibc or "0", locked.system, key=version_tuple))
    elif locked.system and build.os == "macos":
        build = replace(build, macos=max(build.macos or "0", locked.system, key=version_tuple))
    if build.source == AMD_INDEX:
        # The lock has the kernels of these targets alone.
        build = replace(build, gfx=tuple(targets_of(hosts)) or build.gfx)
    return replace(build, sass=locked.sass or build.sass)
