"""What one run works from: the project, and its request as the flags change it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from envgen.errors import BadInput
from envgen.host.model import Host
from envgen.matrix.builds import CPU
from envgen.matrix.tables import load_matrix
from envgen.progress import Progress
from envgen.project.builds import BuildFolder, load_builds
from envgen.project.layout import DEFAULT_DIR, Project, find_project
from envgen.project.requestfile import load_request
from envgen.resolve.conda_specs import spec_name
from envgen.resolve.packages import Package, parse_package
from envgen.resolve.plan import Plan, resolve, share_out
from envgen.resolve.ranking import Preferences
from envgen.resolve.request import STARTER_PACKAGES, Request, Wanted, interpret
from envgen.versions import dotted, series
from envgen.workflows.detect import machines
from envgen.workflows.options import PlanOptions

_KERNEL = "ipykernel"


class Setting(Struct, frozen=True):
    project: Project
    #: As it is to be saved.
    request: Request
    #: As it was read, if there is a file.
    loaded: Request | None
    options: PlanOptions
    progress: Progress

    @property
    def accelerator_flag(self) -> str | None:
        return self.options.get("accelerator")

    def wanted(self, host: Host, accelerator: str | None) -> Wanted:
        request = replace(self.request, accelerator=accelerator or self.request.accelerator)
        return interpret(request, host.platform, load_matrix())

    def hosts(self) -> list[Host]:
        # Read first, so that a mistake in the request is reported before the driver is woken.
        variant = self.wanted(Host("linux", "x86_64"), self.accelerator_flag).variant
        return machines(self.options, self.progress, gpu_matters=variant != CPU)

    def plans(
        self, hosts: Sequence[Host], accelerator: str | None, earlier: Sequence[BuildFolder], keep_release: bool
    ) -> list[Plan]:
        """One plan for each build that the hosts need. The first of `earlier` sets what is preferred."""
        target = earlier[0].record.target if earlier else None
        preferences = Preferences(target.torch if target and keep_release else None, target.python if target else None)
        plans = []
        for host in hosts:
            wanted = self.wanted(host, accelerator)
            own = replace(preferences, installed=self._installed(wanted))
            plans.append(resolve([host], wanted, own, load_matrix()))
        return share_out(plans)

    def _installed(self, wanted: Wanted) -> tuple[str, ...]:
        """Only the pip backend builds on this machine's Pythons, and only a plan for this machine should."""
        elsewhere = self.options.get("hosts") or self.options.get("platform")
        if elsewhere or self.request.backend != "pip" or (wanted.pythons and len(wanted.pythons) == 1):
            return ()
        from envgen.host.pythons import installed_pythons

        return tuple(map(series, installed_pythons()))

    def builds(self) -> list[BuildFolder]:
        """The project's build folders, the newest locked release first."""
        builds = load_builds(self.project)
        return sorted(
            builds, key=lambda each: (bool(each.record.locked), dotted(each.record.needs.torch)), reverse=True
        )


def load_setting(options: PlanOptions, progress: Progress, needs_name: bool = True) -> Setting:
    project = find_project(options.get("name"), options.get("dir"))
    if project is None and needs_name:
        raise BadInput("There is no environment here yet, and no name for a new one.", "Pass --name pytorch_gpu.")
    project = project or Project(Path.cwd() / DEFAULT_DIR / ".unnamed")
    loaded = load_request(project.request_file) if project.request_file.is_file() else None
    if loaded:
        request = loaded
        if options.get("bare") and set(STARTER_PACKAGES) & set(request.packages):
            progress.warn(f"--bare applies only to a new request. To remove packages, edit {project.request_file}.")
    else:
        request = Request(packages=() if options.get("bare") else STARTER_PACKAGES)
    names = {parse_package(text).name for text in (*request.packages, *options.get("packages", ()))}
    names |= set(map(spec_name, request.conda_packages))
    kernel = [_KERNEL] if options.get("kernel") and _KERNEL not in names else []
    request = replace(
        request,
        backend=options.get("backend") or request.backend or _default_backend(project),
        toolkit=options.get("toolkit") or request.toolkit,
        torch=(options.get("torch") or "").strip() or request.torch,
        python=(options.get("python") or "").strip() or request.python,
        packages=_merged(request.packages, [*options.get("packages", ()), *kernel], project.root),
    )
    return Setting(project, request, loaded, options, progress)


def _default_backend(project: Project) -> str:
    from envgen.host.conda import find_conda

    committed = [build.record.backend for build in load_builds(project)]
    return committed[0] if committed else "conda-pip" if find_conda() else "pip"


def _merged(saved: Sequence[str], given: Sequence[str], root: Path) -> tuple[str, ...]:
    """A package that is named again takes the place of its old entry."""

    def identity(package: Package) -> tuple[str, str]:
        marker = package.requirement.marker if package.requirement else None
        return package.name or package.path or package.text, str(marker)

    packages = [parse_package(text) for text in saved]
    old = len(packages)
    for package in (_from_root(parse_package(text), root) for text in given):
        index = next((index for index in range(old) if identity(packages[index]) == identity(package)), None)
        if index is not None:
            packages[index] = package
        elif package not in packages:
            packages.append(package)
    return tuple(package.text for package in packages)


def _from_root(package: Package, root: Path) -> Package:
    """A path from the working directory becomes one from the project's root."""
    if package.path is None:
        if package.text.endswith((".txt", ".in", ".yml", ".yaml", ".toml")):
            raise BadInput(f"{package.text} is a file of requirements, not a package.", "Name its packages instead.")
        return package
    path = Path(os.path.expanduser(package.path)).absolute()  # noqa: PTH111
    if not path.exists():
        raise BadInput(f"The package {package.path} is neither a folder nor a file here.", "Check the path.")
    try:
        relative = Path(os.path.relpath(path, root)).as_posix()
    except ValueError as error:
        raise BadInput(f"{path} is on another drive than the project.", "Move it into the project.") from error
    return parse_package((relative if relative.partition("/")[0] in (".", "..") else f"./{relative}") + package.extras)
