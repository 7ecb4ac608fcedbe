"""Having uv solve requirements for any platform, from what the proxy index lists."""

from __future__ import annotations

import os
import re
import sys
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envgen.backends.wheels.built_metadata import BuiltMetadata, recall_metadata, remember_metadata
from envgen.backends.wheels.catalog import Catalog, IndexView
from envgen.backends.wheels.exclude_newer import ListFiles
from envgen.backends.wheels.local_paths import with_absolute_url, without_hash_signs
from envgen.backends.wheels.metadata import unmet_pairings
from envgen.backends.wheels.proxy_index import ProxyIndex
from envgen.backends.wheels.sdist import SdistBuilds
from envgen.backends.wheels.target import uv_target
from envgen.backends.wheels.triton import MakeStub, needs_triton_stubs, triton_stubs
from envgen.backends.wheels.uv import run_uv, solve_failure
from envgen.backends.wheels.uv_output import Outcome
from envgen.lockfiles.requirements import LockedRequirement, parse_entries
from envgen.matrix.builds import TRITON
from envgen.matrix.loading import load_matrix
from envgen.resolve.packages import UserRequirement, marker_applies, normalise, parse_package
from envgen.resolve.request import Request
from envgen.sources.netrc import has_default_entry, netrc_login
from envgen.sources.pages import Link, parse_link
from envgen.sources.tags import TargetPython
from envgen.system.files import scratch_directory
from envgen.versions import series

#: Returns the target's Python, if it can run on this machine.
FindPython = Callable[[TargetPython], Path | None]
#: uv takes the versions in an existing output file as preferences.
_OUTPUT_FILE = "solved.txt"
_CONSTRAINTS_FILE = "constraints.txt"
_USUAL_REMEDY = (
    "Check the names and versions in the request, or try --as-of, --python or --torch. To drop or change one package "
    'everywhere, even after a new import, end envgen.toml with a [replace] table: NAME = "" or NAME = "NAME>=1.2". '
    "For a failed build, there are build-constraints and [build-dependencies]."
)


class WheelProblem(Struct, frozen=True):
    """The input of one solve."""

    #: Requirements. Earlier ones get their way first.
    lines: Sequence[str]
    index: IndexView
    #: For some projects, the only files that may be used.
    fixed: Mapping[str, Sequence[Link]]
    #: Versions that the environment already has, unless `fixed` names them. Builds get the index's.
    provided: Mapping[str, str]
    constraints: Sequence[str] = ()
    preferred: Mapping[str, str] = {}
    #: For some projects, the files to list in place of the index's, whatever their date.
    offered: Mapping[str, Sequence[Link]] = {}


class Solver:
    """Runs `uv pip compile`. It remembers what made a build work, which a later solve would find again."""

    def __init__(self, catalog: Catalog, request: Request, find_python: FindPython) -> None:
        self.catalog = catalog
        self._request = request
        self._network = catalog.selector.sources.network
        self._cache = catalog.selector.downloads.cache
        self._find_python = cache(find_python)
        #: An sdist is built on envgen's own Python, until one fails there.
        self._build_pythons: dict[TargetPython, Path] = {}
        self._sdist_builds = SdistBuilds(request, catalog.selector.downloads.note)
        self._proxy = ProxyIndex(catalog.metadata_to_solve, catalog.download)
        #: The projects that uv has asked for.
        self.listed: set[str] = set()
        self._cleanup = ExitStack()
        self._scratch = self._cleanup.enter_context(scratch_directory())

    def close(self) -> None:
        self._proxy.close()
        self._cleanup.close()

    def stub(self, name: str, version: str, requirements: Iterable[str] = (), headers: Iterable[str] = ()) -> Link:
        """Return a wheel of metadata alone, to stand for a package that is chosen or installed otherwise."""
        stem = f"{name.replace('-', '_')}-{Version(version)}"
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *headers]
        lines += [f"Requires-Dist: {requirement}" for requirement in requirements]
        path = self._scratch / f"stubs{abs(hash(tuple(lines)))}" / f"{stem}-py3-none-any.whl"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            with zipfile.ZipFile(path, "w") as wheel:
                wheel.writestr(f"{stem}.dist-info/METADATA", _as_text(lines))
        link = parse_link(path.name, path.as_uri())
        assert link
        return link

    def solve(self, problem: WheelProblem) -> list[LockedRequirement]:
        """Return the solution, without hashes. Raise NoSolution if the requirements conflict."""
        entries = self._solve(problem)
        # uv reads an sdist's requirements from its build, to which the undeclared ones cannot be added.
        if missing := [text for text in unmet_pairings(entries) if text not in problem.lines]:
            return self.solve(replace(problem, lines=[*problem.lines, *missing]))
        return entries

    def _solve(self, problem: WheelProblem) -> list[LockedRequirement]:
        target = problem.index.target
        list_files = _listing(problem, self.stub)

        def list_for_uv(project: str) -> list[Link]:
            self.listed.add(project)
            return self._with_built(list_files(project), target)

        self._write_inputs(problem)
        lines, directory = without_hash_signs(problem.lines)
        with self._proxy.serving(list_for_uv) as index_variables:
            outcome = self._compile(problem, lines, directory, index_variables)
        sdists = [link for link in self._proxy.downloaded if link.sha256 and not link.tags]
        remember_metadata(sdists, target, self._scratch / "cache", self._cache)

        if outcome.status:
            if self._proxy.file_errors:
                raise self._proxy.file_errors[0]
            what = f"The packages cannot be solved for {target.platform} and Python {target.python}"
            if self._request.date:
                what += f" as of {self._request.date}"
            raise solve_failure(outcome, what, _remedy(outcome))

        # Its comments name the files of constraints and overrides. Their directory is not for a lock.
        entries = parse_entries(re.sub(r"( -c | --override )[^,\n]*/", r"\1", outcome.output))
        entries = [entry for entry in entries if not _is_triton_stub(entry, problem)]
        if directory:
            entries = [with_absolute_url(entry, directory) for entry in entries]
        if self._request.date and not self._request.dated_by:
            self._check_dates(entries, problem, list_files)
        return entries

    def _with_built(self, links: Sequence[Link], target: TargetPython) -> list[Link]:
        """Return the files with a stub in place of each sdist whose metadata is known."""
        with_wheels = {link.version for link in links if link.tags}
        listed = []
        for link in links:
            built = None
            if link.sha256 and link.version not in with_wheels:
                built = recall_metadata(link, target, self._cache)
            listed.append(self._stub_of_sdist(link, built) if built else link)
        return listed

    def _stub_of_sdist(self, sdist: Link, built: BuiltMetadata) -> Link:
        headers = [f"Provides-Extra: {extra}" for extra in built.provides_extra]
        stub = self.stub(sdist.project, str(sdist.version), built.requires_dist, headers)
        return replace(stub, requires_python=sdist.requires_python or built.requires_python, yanked=sdist.yanked)

    def _write_inputs(self, problem: WheelProblem) -> None:
        preferences = [f"{name}=={version}" for name, version in problem.preferred.items()]
        (self._scratch / _OUTPUT_FILE).write_text(_as_text(preferences), encoding="utf-8")
        # Builds see the same index as the solver, but not its constraints.
        constraints = list(problem.constraints)
        for name, version in problem.provided.items():
            if name not in problem.fixed:
                constraints.append(f"{name} @ {self.stub(name, version).url}")
        (self._scratch / _CONSTRAINTS_FILE).write_text(_as_text(constraints), encoding="utf-8")

    def _compile(
        self,
        problem: WheelProblem,
        lines: Sequence[str],
        directory: Path | None,
        index_variables: Mapping[str, str],
    ) -> Outcome:
        """Run uv on `lines`, in `directory` if any. After a failed build, retry with the target's Python."""
        target = problem.index.target
        options, variables = uv_target(target)
        options += self._file_options(runs_in_scratch=directory is None)
        if self._would_leak_default_login([*problem.lines, *self._replacements()["overrides"]]):
            variables["NETRC"] = os.devnull
        variables.update(index_variables)
        stdin = "\n".join(lines) + "\n"
        cwd = str(directory or self._scratch)

        def run(build_options: Sequence[str]) -> Outcome:
            python = str(self._build_pythons.get(target, sys.executable))
            arguments = ["pip", "compile", "-", "--python", python, *options, *build_options]
            return run_uv(arguments, self._network, variables, stdin, cwd=cwd)

        outcome = self._sdist_builds.run(run)
        if not (outcome.status and outcome.failed_build) or target in self._build_pythons:
            return outcome
        python = self._find_python(target)
        if python is None:
            return outcome
        self._build_pythons[target] = python
        return self._sdist_builds.run(run)

    def _file_options(self, runs_in_scratch: bool) -> list[str]:
        """Return the options for uv's cache, its input files and its output."""
        # uv splits some options' paths at spaces, so they are relative where it runs in their directory.
        base_url = "" if runs_in_scratch else f"{self._scratch.as_uri()}/"
        options = ["--cache-dir", str(self._scratch / "cache"), "--no-sources", "--no-header"]
        options += ["--annotation-style", "line"]
        options += ["-c", base_url + _CONSTRAINTS_FILE, "-o", str(self._scratch / _OUTPUT_FILE)]
        for name, lines in self._replacements().items():
            if lines:
                (self._scratch / name).write_text("\n".join(lines), encoding="utf-8")
                options += [f"--{name}", base_url + name]
        return options

    def _replacements(self) -> dict[str, list[str]]:
        """Return `replace` as overrides and excludes, so that it also holds for transitive dependencies."""
        overrides = list(self._request.overrides)
        excludes = []
        for name, replacement in self._request.named_replacements.items():
            if replacement and parse_package(replacement).name == name:
                overrides.append(replacement)
            else:
                excludes.append(name)
        return {"overrides": overrides, "excludes": excludes}

    def _would_leak_default_login(self, lines: Iterable[str]) -> bool:
        """Return whether uv, which itself fetches a package named by URL, would send .netrc's `default`."""
        urls = re.findall(r"(?<!git\+)https?://\S+", "\n".join(lines), re.IGNORECASE)
        own_servers = self._network.own_servers
        return has_default_entry() and any(netrc_login(url, own_servers) is None for url in urls)

    def _check_dates(self, entries: Iterable[LockedRequirement], problem: WheelProblem, list_files: ListFiles) -> None:
        """Raise SourceFailed if a solved version may be later than `as-of`, and the request does not name it."""
        target = problem.index.target
        lines = [*problem.lines, *problem.constraints, *self._request.named_replacements.values()]
        specifiers = _specifiers_by_name(lines, target)
        for entry in entries:
            if entry.version is None or self._request.preferred.get(entry.name) == entry.version:
                continue
            version = Version(entry.version)
            specifier = specifiers.get(entry.name, SpecifierSet())
            usable = [link for link in list_files(entry.name) if not link.tags or target.accepts(link)]
            matching = [link for link in usable if specifier.contains(link.version, version.is_prerelease)]
            problem.index.dates.check_version(entry.name, version, matching)


def _listing(problem: WheelProblem, make_stub: MakeStub) -> ListFiles:
    """Return the function that gives a project's files to uv."""
    index = problem.index
    fixed = dict(problem.fixed)
    for name, links in problem.fixed.items():
        # An extension's page may have many releases for one torch. The plan has dated torch and its companions.
        if len({link.version for link in links}) > 1 and name not in load_matrix().family:
            fixed[name] = index.dates.visible(name, links, index.target, by_release=True)

    fixed |= problem.offered

    def list_files(project: str) -> Sequence[Link]:
        if project == TRITON and _has_triton_stubs(problem):
            return triton_stubs(index, make_stub)
        return fixed[project] if project in fixed else index.files(project)

    return list_files


def _has_triton_stubs(problem: WheelProblem) -> bool:
    return TRITON not in problem.fixed and needs_triton_stubs(problem.index)


def _is_triton_stub(entry: LockedRequirement, problem: WheelProblem) -> bool:
    return entry.name == TRITON and not entry.url and _has_triton_stubs(problem)


def _specifiers_by_name(lines: Iterable[str], target: TargetPython) -> dict[str, SpecifierSet]:
    """Return, for each name, the versions that the requirements among `lines` allow on the target."""
    specifiers: dict[str, SpecifierSet] = {}
    for line in lines:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue
        name = normalise(requirement.name)
        if marker_applies(UserRequirement(line, name, requirement), target.platform, series(target.python)):
            specifiers[name] = specifiers.get(name, SpecifierSet()) & requirement.specifier
    return specifiers


def _remedy(outcome: Outcome) -> str:
    name = outcome.failed_build
    if not (name and outcome.build_lacks_torch):
        return _USUAL_REMEDY
    return (
        f"{name} needs torch in order to build. If it compiles an extension, unpack its source in the project and list "
        "that ./directory in its place, which is then compiled against the locked torch. If it only imports torch, end "
        f'envgen.toml with [build-dependencies] and {name} = ["torch"]. To drop it, use [replace] and {name} = "".'
    )


def _as_text(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
