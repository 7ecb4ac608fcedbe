"""Adapting a request before it is locked: the date of its pins, and under `--nearest` its torch and its other pins."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from envgen.backends.protocol import Fit
from envgen.errors import SourceFailed
from envgen.host.model import Host
from envgen.locking.backend import backend_context, open_backend
from envgen.locking.select import lock_for
from envgen.resolve.names import kind_of, pypi_name
from envgen.resolve.nearest_search import fully_supports
from envgen.resolve.packages import UserRequirement, parse_package
from envgen.resolve.plan import Plan, without_builds
from envgen.resolve.request import Request
from envgen.resolve.request_values import parse_version_range
from envgen.session.loading import read_locks
from envgen.session.machines import Machines
from envgen.session.planning import plan_host, preferences_from
from envgen.session.rewriting import with_nearest_torch, with_request
from envgen.session.session import Session
from envgen.versions import is_dotted, version_tuple

#: A move on conda's side can make one of the wheels necessary, and the reverse.
_MAX_PASSES = 3


def adapt_request(session: Session, machines: Machines) -> Session:
    """Return the session whose request is to be locked. It asks no source unless there is something to adapt."""
    if session.request.dated_by == "pins" and not session.request.as_of:
        session = _with_date_of_pins(session)
    if not session.nearest:
        return session
    torch = session.request.torch
    session = with_nearest_torch(session, machines.own)
    current = [lock for lock in read_locks(session) if lock.is_current(session.request)]
    if not all(lock_for(session, current, host) for host in machines.everyone):
        host = next((host for host in machines.everyone if host.gpus), machines.everyone[0])
        session = _with_fitting_pins(session, host, has_torch_moved=session.request.torch != torch)
    return replace(session, nearest=False)


def _with_date_of_pins(session: Session) -> Session:
    from envgen.backends.wheels.pins import date_of_pins
    from envgen.backends.wheels.tools import wheel_selector
    from envgen.importing.history import date_sentence, is_recent

    request = session.request
    session.progress.working("Looking up the dates of the pins")
    try:
        found = date_of_pins(_versioned_packages(request), wheel_selector(backend_context(session)))
    except SourceFailed:
        # The conda backend needs no index of wheels.
        if request.backend != "conda":
            raise
        found = None
    if found is None or is_recent(found[0]):
        return with_request(session, replace(request, dated_by=None))
    day, package = found
    session.progress.step(
        "Date", date_sentence(day, f"The newest release that the list names, {package.text}, came out")
    )
    return with_request(session, replace(request, as_of=day))


def _versioned_packages(request: Request) -> list[UserRequirement]:
    """Return all that the request says of versions, under PyPI's names."""
    torch, _ = parse_version_range(request.torch or "", "torch", "")
    texts = [f"torch{torch}", *request.effective_packages]
    texts += [text for text in request.prefer if not text.startswith("python==")]
    for spec in request.effective_conda_packages:
        name, _, version = spec.rpartition("::")[2].replace("==", "=").partition("=")
        version = version.removesuffix(".*")
        is_python_package = name.replace("-", "_").isidentifier() and kind_of(name) in ("", "python", "dependency")
        if is_python_package and is_dotted(version):
            texts.append(f"{pypi_name(name)}=={version}.*")
    return list(map(parse_package, texts))


def _with_fitting_pins(session: Session, host: Host, has_torch_moved: bool) -> Session:
    for _ in range(_MAX_PASSES if _has_pins(session.request) else 0):
        plan = _plan_to_lock(session, host)
        pythons: Sequence[str] = (plan.best.python, *sorted(plan.best.other_pythons, key=version_tuple))
        if has_torch_moved and not session.request.as_of:
            pythons = sorted(pythons, key=version_tuple)
        session.progress.working("Finding the pins that can stay")
        with open_backend(backend_context(session)) as backend:
            fit = backend.fit_pins(plan, pythons)
        if fit == Fit():
            break
        session.progress.step("Nearest", "\n".join(_describe(fit)))
        session = with_request(session, _with_fit(session.request, fit))
        if not session.request.conda_packages:
            break
    return session


def _has_pins(request: Request) -> bool:
    return bool(request.conda_packages) or any(parse_package(text).specifier for text in request.effective_packages)


def _plan_to_lock(session: Session, host: Host) -> Plan:
    """Return the host's plan with only the builds that `--nearest` would take, if there are any."""
    earlier = [lock for lock in read_locks(session) if lock.metadata.locked]
    plan = plan_host(session, host, session.accelerator, preferences_from(earlier, keep_release=True))
    sources = plan.constraints.allowed_sources
    unwanted = [
        build
        for build in plan.ranked
        if not fully_supports(build, [host], plan.matrix) or (sources and build.cuda and build.source not in sources)
    ]
    return without_builds(plan, unwanted, "") if len(unwanted) < len(plan.ranked) else plan


def _describe(fit: Fit) -> list[str]:
    lines = [f"Python is {fit.python}, the oldest for which the most pins have wheels"] if fit.python else []
    lines += [f"{old} becomes {new}, the closest that works" for old, new in fit.moved.items()]
    return lines + [f"{old} comes from conda-forge, since PyPI does not have it" for old in fit.to_conda]


def _with_fit(request: Request, fit: Fit) -> Request:
    def moved(entries: Sequence[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(fit.moved.get(text, text) for text in entries if text not in fit.to_conda))

    return replace(
        request,
        python=fit.python or request.python,
        packages=moved(request.packages),
        groups={name: moved(packages) for name, packages in request.groups.items()},
        constraints=moved(request.constraints),
        conda_packages=(*moved(request.conda_packages), *fit.to_conda.values()),
        replace={key: fit.moved.get(text, text) for key, text in request.replace.items()},
    )
