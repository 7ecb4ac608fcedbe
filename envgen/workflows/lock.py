"""`lock`: making sure that each machine has a current lock."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from envgen.backends.protocol import Backend
from envgen.errors import BadInput, EnvgenError, LockFailed, NoBuild, Stale
from envgen.host.model import Host
from envgen.installed.transaction import transaction
from envgen.project.builds import BuildFolder
from envgen.resolve.explain import Target
from envgen.text import listing
from envgen.workflows.fitting import best_fit, target_on
from envgen.workflows.folders import open_backend, publish, rendered_folder, superseded_drafts, with_lock
from envgen.workflows.options import LockOptions, begin
from envgen.workflows.render import Written
from envgen.workflows.setting import Setting, load_setting
from envgen.workflows.settling import settle
from envgen.workflows.summary import announce

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Locks(Struct, frozen=True):
    """The outcome of locking, before anything is written."""

    #: For each host, its lock.
    served: list[tuple[BuildFolder, Target]]
    new: list[BuildFolder]
    old: list[BuildFolder]


def lock(**options: Unpack[LockOptions]) -> Written:
    """Lock for each machine that no current lock fits; with `upgrade`, plan and solve them all anew."""
    setting = load_setting(options, begin(options, LockOptions))
    hosts = setting.hosts()
    if options.get("locked") and options.get("upgrade"):
        raise BadInput("--locked forbids what --upgrade asks for.", "Leave out one of them.")
    if options.get("locked"):
        locks = committed_locks(setting, hosts)
    else:
        with open_backend(setting) as backend, transaction([setting.project.folder], LockFailed) as changes:
            locks = ensure_locks(setting, backend, hosts, options.get("upgrade", False))
            publish(changes, setting, locks.new, locks.old)
    for build, target in {build.path: (build, target) for build, target in locks.served}.values():
        announce(build, target, setting.progress)
    return Written.of(locks.served)


def committed_locks(setting: Setting, hosts: Sequence[Host]) -> Locks:
    builds = setting.builds()
    current = [build for build in builds if build.is_current(setting.request)]
    served = []
    for host in hosts:
        wanted = setting.wanted(host, setting.accelerator_flag)
        fit = best_fit(current, host, wanted)
        if fit is None:
            raise stale(setting, best_fit([each for each in builds if each.record.locked], host, wanted), host)
        served.append((fit, target_on(fit, host, wanted)))
    return Locks(served, [], [])


def stale(setting: Setting, nearest: BuildFolder | None, host: Host) -> Stale:
    if setting.loaded is None:
        remedy = "--name picks the committed request; --prefix puts its environment elsewhere."
        return Stale(f"{setting.project.folder} has no lock, and no request.", remedy)
    if nearest is None:
        message = f"{setting.project.folder} has no lock that fits {host}."
    elif nearest.edited:
        message = f"The lock in {nearest.path} was edited after envgen wrote it."
    else:
        message = f"The lock in {nearest.path} was made for another request than the present one."
    return Stale(message, "Run `envgen lock` for this machine, and commit the result.")


def ensure_locks(setting: Setting, backend: Backend, hosts: Sequence[Host], upgrade: bool = False) -> Locks:
    """A changed request relocks every build, for the hosts that it was made for."""
    builds = setting.builds()
    locking = _Locking(setting, backend, [build for build in builds if build.record.locked], upgrade)
    outdated = [build for build in locking.earlier if build.path not in locking.current]
    for build in outdated:
        locking.renew(build, hosts)
    found = {host: fit for host in hosts if not upgrade and (fit := locking.fit(host))}
    if unserved := [host for host in hosts if host not in found]:
        found |= locking.lock_for(unserved, setting.accelerator_flag, [*locking.made.values(), *locking.earlier])
    # By path, since a later host may have had the same folder locked again.
    final = [(host, locking.current[found[host].path]) for host in hosts]
    served = [(build, target_on(build, host, setting.wanted(host, setting.accelerator_flag))) for host, build in final]
    if len({build.record.needs.torch for build, _ in served}) > 1:
        setting.progress.warn("The machines are locked to different torch releases.")
    replaced = [build for build in builds if build.path in locking.made]
    return Locks(served, list(locking.made.values()), [*outdated, *replaced, *superseded_drafts(builds, hosts)])


class _Locking:
    """The project's locks as they stand during one run."""

    def __init__(self, setting: Setting, backend: Backend, earlier: list[BuildFolder], upgrade: bool) -> None:
        self._setting, self._backend, self._upgrade = setting, backend, upgrade
        self.earlier = earlier
        self.current = {build.path: build for build in earlier if build.is_current(setting.request)}
        self.made: dict[Path, BuildFolder] = {}

    def fit(self, host: Host) -> BuildFolder | None:
        wanted = self._setting.wanted(host, self._setting.accelerator_flag)
        return best_fit(list(self.current.values()), host, wanted)

    def renew(self, build: BuildFolder, own_hosts: Sequence[Host]) -> None:
        record, name = build.record, build.path.name
        if build.edited:
            self._setting.progress.warn(f"The lock in {name} was edited; it is solved again from its versions.")
        flag, own = record.accelerator_flag, set(record.hosts) <= set(own_hosts)
        try:
            self._setting.plans(record.hosts, flag, [], keep_release=False)
        except (NoBuild, BadInput):
            # The flag was for one run, and must not stand in the way of the request.
            flag = self._setting.accelerator_flag if own else None
        try:
            self.lock_for(record.hosts, flag, [build, *self.earlier])
        except EnvgenError as error:
            if own:
                raise
            raise type(error)(
                f"{name} cannot be locked again for {listing(map(str, record.hosts))}. {error.message}",
                f"{error.remedy} If that machine no longer matters, delete the folder.",
                error.causes,
            ) from error

    def lock_for(self, hosts: Sequence[Host], flag: str | None, basis: list[BuildFolder]) -> dict[Host, BuildFolder]:
        setting, backend = self._setting, self._backend
        pins = [] if self._upgrade else basis
        found = {}
        for ranked in setting.plans(hosts, flag, basis, keep_release=not self._upgrade):
            plan = settle(ranked, backend, pins, setting.progress)
            # A folder of the same name keeps serving the hosts that it has.
            twin = self.current.get(setting.project.folder / plan.best.folder)
            plan = replace(plan, hosts=tuple(dict.fromkeys([*plan.hosts, *(twin.record.hosts if twin else ())])))
            folder = rendered_folder(setting, backend, plan, flag)
            setting.progress.working(f"Locking torch {plan.ranked[0].label}")
            locked = backend.lock(plan.best, [*pins, *self.made.values()])
            folder = with_lock(folder, locked, bool(twin and twin.record.for_cpu))
            self.made[folder.path] = self.current[folder.path] = folder
            found.update(dict.fromkeys(ranked.hosts, folder))
        return found
