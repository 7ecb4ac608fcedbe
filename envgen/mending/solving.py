"""Finding the lock that gives an environment a torch that runs, and moves as little else as it can."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from envgen.backends.wheels.tools import wheel_selector
from envgen.dependencies import requirements_by_name
from envgen.diagnosis.case import Case
from envgen.diagnosis.cures import Cure
from envgen.diagnosis.remedies import nearest_build
from envgen.errors import LockFailed, NoBuild
from envgen.inventory import Distribution, read_json_object
from envgen.lockfiles.packages import packages_in
from envgen.lockfiles.requirements import COMPILED_FILE
from envgen.locking.backend import backend_context, open_backend
from envgen.locking.candidates import NotAvailable
from envgen.locking.policy import LockPolicy
from envgen.locking.select import Selection
from envgen.locking.update import ensure_locks
from envgen.matrix.builds import CPU, Build
from envgen.native.model import Needs
from envgen.project.layout import REQUEST_FILE
from envgen.resolve import rules
from envgen.resolve.package_rules import judge
from envgen.resolve.packages import normalise, parse_package
from envgen.session.machines import Machines
from envgen.session.planning import plan_host
from envgen.session.session import Session
from envgen.sources.indexes import RUNTIME
from envgen.text import join_words
from envgen.versions import release_of


class Solved(Struct, frozen=True, kw_only=True):
    selection: Selection
    #: Whether the installed torch stays, with its companions and its runtime.
    keeps_torch: bool
    #: The packages to install again even at the same version, since they were built for another torch.
    unfit: frozenset[str]


def torch_can_stay(case: Case, session: Session, cure: Cure) -> bool:
    """Return whether the installed torch runs on the machine, and is one that the user allows."""
    build, host = case.build, case.host
    if build is None or cure.torch or "torch" in cure.remove or case.missing_device_packages:
        return False
    constraints = session.constraints(host)
    if not constraints.torch.contains(build.torch) or not build.is_variant(constraints.variant or build.variant):
        return False
    if build.accelerator.is_cpu:
        return not host.gpus or constraints.variant == build.variant
    if host.gpus and build.accelerator.kind is not host.gpu_kind:
        return constraints.variant is not None
    return not host.gpus or not rules.violations(build, host, session.matrix)


def solve(case: Case, session: Session, cure: Cure) -> Solved:
    """Lock torch and the wanted packages beside the installed ones. The session's request has the user's flags."""
    problem = _Problem(case, session, cure)
    if torch_can_stay(case, session, cure):
        # A package that is asked for may need another torch.
        with suppress(LockFailed, NoBuild):
            solved = _beside_installed_torch(problem, case, session, cure)
            if solved.keeps_torch:
                return solved
    try:
        return problem.solve(keep_torch=False)
    except LockFailed as error:
        if REQUEST_FILE not in error.remedy:
            raise
        raise error.amended(
            remedy="Check the names and versions that you have given, or try another --torch."
        ) from error


def _beside_installed_torch(problem: _Problem, case: Case, session: Session, cure: Cure) -> Solved:
    try:
        return problem.solve(keep_torch=True)
    except NotAvailable:
        if not (case.build and case.build.accelerator.is_amd_or_intel):
            raise
    # A nightly build is on no source. None of torch's files is needed, so the CPU build can stand in for it.
    return _Problem(case, replace(session, given_accelerator=CPU), cure).solve(keep_torch=True)


class _Problem:
    """The installed packages as constraints. One that stands in the way is solved for too, and so may move."""

    def __init__(self, case: Case, session: Session, cure: Cure) -> None:
        self._case, self._session, self._cure = case, session, cure
        self._family = case.matrix.family
        packages = [package for package in case.env.packages.values() if package.name not in cure.remove]
        self._versions = {package.name: package.version for package in packages if _is_version(package.version)}
        python = case.env.python.version or ""
        with_metadata = [
            Distribution(package.name, package.version, package.metadata_path)
            for package in packages
            if package.metadata_path and package.name not in self._family and not RUNTIME.fullmatch(package.name)
        ]
        self._requirements = requirements_by_name(with_metadata, python)
        self._wanted = (*session.request.packages, *cure.install, *cure.upgrade)
        self._named = {parse_package(text).name or "" for text in self._wanted}
        #: The installed packages that no index can replace.
        self._own = {name for name in self._requirements if self._is_own_build(name) and self._satisfies_user(name)}

    def solve(self, keep_torch: bool) -> Solved:
        moving: set[str] = set()
        selection = self._lock_beside(moving, keep_torch)
        if keep_torch and not self._needs_other_build(selection):
            return Solved(selection=selection, keeps_torch=True, unfit=frozenset())

        unfit = set(self._unfit_for(selection.lock.metadata.build))
        replaceable = unfit - self._own - self._case.env.conda.keys()
        if replaceable - moving - self._named:
            try:
                selection = self._lock_beside(moving | replaceable, keep_torch)
            except (LockFailed, NoBuild):
                replaceable &= moving | self._named
        if stranded := sorted(unfit - replaceable):
            self._session.progress.warn(
                f"Built for another torch, and left as they are: {join_words(stranded)}. Install or compile them again."
            )
        return Solved(selection=selection, keeps_torch=False, unfit=frozenset(replaceable))

    def _lock_beside(self, moving: set[str], keep_torch: bool) -> Selection:
        """Lock within the bounds of the packages that stay. Those that leave no solution are added to `moving`."""
        while True:
            bounds = dict(self._bounds(moving))
            try:
                return self._lock(moving, [str(need) for needs in bounds.values() for need in needs], keep_torch)
            except LockFailed:
                versions = packages_in(self._lock(moving, [], keep_torch).lock)
                in_the_way = {
                    name: need for name, needs in bounds.items() for need in needs if _is_unmet(need, versions)
                }
                if not in_the_way:
                    raise
            for name in sorted(self._own.intersection(in_the_way)):
                self._session.progress.warn(f"Your own {name} asks for {in_the_way[name]}, which cannot be had.")
            moving.update(in_the_way)

    def _bounds(self, moving: Collection[str]) -> Iterator[tuple[str, list[Requirement]]]:
        """Yield the requirements of each package that stays. One that is unmet already is not envgen's to meet."""
        for name, needs in self._requirements.items():
            if name not in moving and name not in self._named - self._own:
                bounds = [Requirement(f"{normalise(need.name)}{need.specifier}") for need in needs if need.specifier]
                yield (
                    name,
                    [need for need in bounds if need.name in self._family or not _is_unmet(need, self._versions)],
                )

    def _lock(self, moving: Collection[str], bounds: list[str], keep_torch: bool) -> Selection:
        case = self._case
        needed = {normalise(need.name) for needs in self._requirements.values() for need in needs}
        companions = [name for name in case.matrix.companion_names if name in self._versions or name in needed]
        request = replace(
            self._session.request,
            packages=tuple(dict.fromkeys([*self._wanted, *companions, *sorted(set(moving) - self._own)])),
            constraints=tuple(dict.fromkeys(bounds)),
        )
        if keep_torch and case.build:
            release = case.build.torch if case.build.torch in case.matrix.releases else request.torch
            request = replace(request, torch=release, prefer_accelerator=case.build.variant)
        session = self._with_preferences(replace(self._session, request=request), keep_torch)
        if keep_torch and case.build and case.build.torch in set(case.matrix.releases) - self._plannable_releases():
            session = replace(session, given_accelerator=session.given_accelerator or case.build.variant)

        selection = self._lock_providing(session, self._own)
        # The index may lack an installed release, such as a company's own, or give it other requirements than conda
        # does. Neither is a reason to replace a package.
        locked = packages_in(selection.lock)
        moved = {name for name in self._requirements if locked.get(name) not in (None, self._versions.get(name))}
        if may_stay := {name for name in moved - set(moving) if self._satisfies_user(name)}:
            with suppress(LockFailed, NoBuild):
                as_installed = self._unlisted(session, may_stay) | self._conda_dependents(may_stay, locked)
                staying = self._lock_providing(session, self._own | as_installed) if as_installed else selection
                if staying.target.torch == selection.target.torch:
                    selection = staying
        if COMPILED_FILE in selection.lock.files:
            raise LockFailed(
                "A package has no wheel for this torch, and would have to be compiled against it.",
                "`envgen create` does that, in an environment with the matching nvcc.",
            )
        return selection

    def _plannable_releases(self) -> set[str]:
        """Return the releases that can be planned without naming a variant. On a CPU, some have only CUDA builds."""
        case = self._case
        if case.host.gpus != ():
            return set(case.matrix.releases)
        return {build.torch for build in case.matrix.builds(case.host.platform) if build.accelerator.is_cpu}

    def _lock_providing(self, session: Session, names: Collection[str]) -> Selection:
        """Lock with these installed packages as they are."""
        provided = {name: self._versions[name] for name in names if name in self._versions}
        with open_backend(replace(backend_context(session), provided=provided)) as backend:
            return ensure_locks(session, backend, Machines((self._case.host,)), LockPolicy()).selections[0]

    def _unlisted(self, session: Session, names: Collection[str]) -> set[str]:
        """Return those of the packages whose installed release no index has."""
        selector = wheel_selector(backend_context(session))
        versions = {name: Version(self._versions[name]) for name in names if name in self._versions}
        return {name for name, own in versions.items() if all(link.version != own for link in selector.files(name))}

    def _conda_dependents(self, names: Collection[str], locked: Mapping[str, str]) -> set[str]:
        """Return conda's packages that require one of these, and that the lock leaves at their installed release."""
        return {
            name
            for name, needs in self._requirements.items()
            if name not in self._named
            and locked.get(name) == self._versions.get(name)
            and any(normalise(need.name) in names for need in needs)
            and self._is_condas(name)
        }

    def _is_condas(self, name: str) -> bool:
        return self._case.env.packages[name].read_metadata("INSTALLER") == "conda"

    def _satisfies_user(self, name: str) -> bool:
        """Return whether the installed release is one that the user's own words allow."""
        wanted = [package for package in map(parse_package, self._wanted) if package.name == name]
        version = self._versions.get(name, "")
        return name not in self._cure.upgrade and all(
            package.from_index and not _is_unmet(Requirement(name + package.specifier), {name: version})
            for package in wanted
        )

    def _with_preferences(self, session: Session, keep_torch: bool) -> Session:
        """Return the session that prefers the installed versions, and the build nearest to the installed one."""
        preferred = {name: version for name, version in self._versions.items() if name not in self._cure.upgrade}
        preferred.pop("torch", None)
        if keep_torch or self._case.build is None:
            return replace(session, preferred=preferred)
        ranked = plan_host(session, self._case.host, session.accelerator).ranked
        allowed = [build for build in ranked if build.source in session.allowed_sources] or ranked
        # Other packages may use the installed NVIDIA libraries, which another CUDA would overwrite.
        majors = {_major(code.cuda) for package in cuda_users(self._case).values() for code in package.code}
        build = nearest_build(self._case, [build for build in allowed if _major(build.cuda) in majors] or allowed)
        request = replace(session.request, prefer_accelerator=build.variant)
        return replace(session, request=request, preferred={**preferred, "torch": build.torch})

    def _needs_other_build(self, selection: Selection) -> bool:
        """Return whether a companion is to come that would not go with the installed torch."""
        installed, locked = self._case.build, selection.lock.metadata.build
        versions = packages_in(selection.lock)
        companions = [name for name in self._case.matrix.companion_names if name in versions]
        is_known = installed is not None and installed.torch in self._case.matrix.releases
        is_new = any(
            name not in self._versions or (is_known and release_of(self._versions[name]) != release_of(versions[name]))
            for name in companions
        )
        return is_new and (installed is None or installed.label != locked.label)

    def _unfit_for(self, build: Build) -> Iterator[str]:
        """Yield the packages that were compiled against torch, and do not load with this build."""
        case = self._case
        for name, compiled in case.env.compiled.items():
            uses_torch = any(binary.torch_symbols for binary in compiled.contents.binaries)
            is_other = name not in self._family and name not in self._cure.remove
            if is_other and uses_torch and judge(compiled.needs, build, [case.host], case.matrix).violations:
                yield name

    def _is_own_build(self, name: str) -> bool:
        package = self._case.env.packages[name]
        # Conda's packages name the directory that they were built in.
        if package.metadata_path is None or self._is_condas(name):
            return False
        return bool(read_json_object(package.metadata_path / "direct_url.json"))


def cuda_users(case: Case) -> dict[str, Needs]:
    """Return the packages that load NVIDIA's libraries by themselves, and not through torch."""
    users = {}
    for name, compiled in case.env.compiled.items():
        is_of_torch = name in case.matrix.family or RUNTIME.fullmatch(name) or compiled.needs.links_torch_cuda
        if not is_of_torch and any(code.links or code.loads for code in compiled.needs.code):
            users[name] = compiled.needs
    return users


def _major(cuda: str | None) -> str:
    return (cuda or "").partition(".")[0]


def _is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True


def _is_unmet(requirement: Requirement, versions: Mapping[str, str]) -> bool:
    version = versions.get(requirement.name, "")
    return _is_version(version) and not requirement.specifier.contains(version, prereleases=True)
