"""Collecting a pyproject.toml's dependencies, with those of the chosen extras and groups, and its indexes."""

from __future__ import annotations

import re

from envgen.errors import BadInput
from envgen.importing.formats.pyproject import poetry
from envgen.importing.formats.pyproject.exported import is_exported_line, is_exported_marker
from envgen.importing.formats.pyproject.settings import workspace_member
from envgen.importing.formats.pyproject.tables import (
    REQUIREMENT_HEAD,
    Item,
    PoetryDependency,
    Pyproject,
    SetKey,
    Table,
    as_list,
    package_name,
)
from envgen.importing.formats.requirements import RequirementsReader
from envgen.importing.markers import all_of, ever_holds, normalise_marker
from envgen.importing.model import Contents, IndexEntry, Line, OptionalSets, PipEntry
from envgen.resolve.packages import normalise
from envgen.text import join_words

MAX_DEPTH = 50
#: The markers of the requirements that led to an extra. They apply to every item of it.
Markers = tuple[str, ...]


def _requested_sets(optional: OptionalSets) -> list[SetKey]:
    """Return the sets of --extra and --group, each of which may list several with commas."""
    keys = []
    for kind, values in (("extra", optional.extras), ("group", optional.groups)):
        for name in ",".join(values).split(","):
            if name.strip():
                keys.append(SetKey(kind, normalise(name.strip())))
    return list(dict.fromkeys(keys))


def _from_source(head: re.Match[str], source: Table) -> str | None:
    """Return the entry for a requirement that has this source of uv's, or None if the source is an index."""
    if url := poetry.location(source):
        return f"{head[0].strip()} @ {url}"
    if "path" not in source:
        return None
    extras = f"[{head[2]}]" if head[2] else ""
    return poetry.as_path(source["path"]) + extras


class DependencyReader:
    """Adds a project's dependencies to the contents, following the extras and groups that they include."""

    def __init__(self, contents: Contents, pyproject: Pyproject) -> None:
        self._contents = contents
        self._pyproject = pyproject
        self._files = RequirementsReader(contents)
        #: The sets that the user asked for, and those that were reached from elsewhere.
        self.chosen: set[SetKey] = set()
        #: The sets that are read, each with the markers on the way to it.
        self._done: set[tuple[SetKey, frozenset[str]]] = set()
        #: The sets that are being read, the outermost first.
        self._open: list[SetKey] = []
        self._steps = 0
        #: By an index's name, the packages that come from it.
        self._used_indexes: dict[str, list[str]] = {}

    def read(self, optional: OptionalSets) -> None:
        contents = self._contents
        pyproject = self._pyproject
        contents.name = pyproject.project.get("name") or pyproject.poetry.get("name") or None
        if python := pyproject.project.get("requires-python"):
            contents.python = pyproject.line(f"requires-python = {python}", "requires-python"), python

        requested = _requested_sets(optional)
        self.chosen.update(requested)
        self._done.update((key, frozenset()) for key in requested)
        self._read_main_dependencies()
        for key in requested:
            self._read_set(key)
        for text in as_list(pyproject.uv.get("constraint-dependencies")):
            # A request that followed its own exported pins could never move on.
            if not (contents.followed and is_exported_line(text)):
                contents.pip.append(PipEntry(pyproject.line(text), text, constraint=True))
        self._read_indexes()

    def _count_step(self) -> None:
        self._steps += 1
        self._contents.check_size(self._steps)

    def _read_main_dependencies(self) -> None:
        pyproject = self._pyproject
        standard = as_list(pyproject.project.get("dependencies"))
        for item in (*standard, *as_list(pyproject.setuptools_dynamic.get("dependencies"))):
            self._read_item(item)

        listed = {"python", *map(package_name, standard)}
        for dependency in pyproject.poetry_dependencies:
            name = dependency.name
            if dependency.table.get("optional"):
                continue
            if not standard or normalise(name) in listed:
                self._read_item(dependency)
            else:
                reason = "Poetry ignores a dependency that [project] does not list"
                self._contents.note(pyproject.line(name, name), "left out", reason)

    def _read_set(self, key: SetKey, markers: Markers = ()) -> None:
        sets = self._pyproject.sets
        if key not in sets:
            known = join_words(other.name for other in sets if other.kind == key.kind)
            raise BadInput(f"{self._pyproject.path} has no {key.kind} {key.name[:80]!r}.", f"It has {known or 'none'}.")
        for item in sets[key]:
            self._read_item(item, markers)

    def _include_set(self, kind: str, name: str, markers: Markers) -> None:
        """Read a set that another one refers to, unless that would add nothing."""
        key = SetKey(kind, normalise(name.strip()))
        if key in self._open or (key, frozenset()) in self._done or (key, frozenset(markers)) in self._done:
            return
        if len(self._open) >= MAX_DEPTH:
            line = self._pyproject.line(name)
            raise line.error(f"is included through more than {MAX_DEPTH} others", "Merge some of them.")
        self.chosen.add(key)
        self._done.add((key, frozenset(markers)))
        self._open.append(key)
        self._read_set(key, markers)
        self._open.pop()

    def _read_item(self, item: Item, markers: Markers = ()) -> None:
        self._count_step()
        if isinstance(item, PoetryDependency):
            self._read_poetry_dependency(item.name, item.table, markers)
        elif isinstance(item, str):
            self._read_requirement(item, markers)
        elif "include-group" in item:
            self._include_set("group", item["include-group"], markers)
        else:
            for file in as_list(item["file"]):
                line = self._pyproject.line(file)
                self._files.marker = all_of(line, *markers)
                self._files.include(line, file)

    def _read_poetry_dependency(self, name: str, table: Table, markers: Markers) -> None:
        contents = self._contents
        version = str(table.get("version", "..."))
        line = self._pyproject.line(f'{name} = "{version}"', name)
        try:
            if name.lower() == "python":
                contents.python = line, poetry.specifier(contents, line, version)
                return
            text = poetry.requirement(contents, line, name, table)
            marker = all_of(line, poetry.marker(line, table), *markers)
        except ValueError as error:
            raise line.error("has a version that Poetry does not define, or a very long one") from error
        self._used_indexes.setdefault(table.get("source", ""), []).append(normalise(name))
        contents.pip.append(PipEntry(line, text, editable=bool(table.get("develop")), marker=marker))

    def _read_requirement(self, text: str, markers: Markers) -> None:
        line = self._pyproject.line(text)
        head = REQUIREMENT_HEAD.match(text)
        own_marker = text.partition(";")[2]
        if head and normalise(head[1]) == normalise(self._contents.name or ""):
            self._include_own_extras(line, head[2] or "", own_marker, markers)
            return

        source_markers = self._read_sources(line, head, own_marker, markers) if head else []
        if "" in source_markers:
            return
        # Where no source of its own applies, it comes from an index.
        elsewhere = [normalise_marker(line, marker, negate=True) for marker in source_markers]
        if not elsewhere or ever_holds(line, all_of(line, own_marker, *elsewhere, *markers)):
            self._contents.pip.append(PipEntry(line, text, marker=all_of(line, *elsewhere, *markers)))

    def _include_own_extras(self, line: Line, extras: str, own_marker: str, markers: Markers) -> None:
        """Follow a requirement for the project itself, such as `project[a,b]`."""
        names = [name for name in extras.split(",") if name.strip()]
        if names and own_marker:
            markers = (*markers, normalise_marker(line, own_marker))
        for name in names:
            self._include_set("extra", name, markers)

    def _read_sources(self, line: Line, head: re.Match[str], own_marker: str, markers: Markers) -> list[str]:
        """Add an entry for each of the package's [tool.uv.sources] that is no index, and return their markers."""
        contents = self._contents
        source_markers = []
        for source in self._pyproject.uv_sources.get(normalise(head[1]), []):
            self._count_step()
            marker = source.get("marker", "").strip()
            if not self._is_for_chosen_sets(source) or (contents.followed and is_exported_marker(marker)):
                continue
            self._used_indexes.setdefault(source.get("index", ""), []).append(normalise(head[1]))
            if contents.followed and source.get("workspace"):
                member = workspace_member(self._pyproject, normalise(head[1]))
                source = {"path": member} if member else source
            if source.get("workspace"):
                contents.warn(line, "left out", "a member of the workspace; add its directory with `envgen add`")
                source_markers.append(marker)
            elif text := _from_source(head, source):
                contents.note(line, "changed", "it comes from where [tool.uv.sources] says")
                contents.pip.append(PipEntry(line, text, marker=all_of(line, own_marker, marker, *markers)))
                source_markers.append(marker)
        return source_markers

    def _is_for_chosen_sets(self, source: Table) -> bool:
        kinds = source.keys() & {"extra", "group"}
        return all(SetKey(kind, normalise(source[kind])) in self.chosen for kind in kinds)

    def _read_indexes(self) -> None:
        contents = self._contents
        pyproject = self._pyproject
        for index in (*as_list(pyproject.uv.get("index")), *as_list(pyproject.poetry.get("source"))):
            if "url" not in index:
                contents.note(pyproject.line(index.get("name", "an index")), "dropped", "an index without a `url`")
                continue
            line = pyproject.line(index["url"].strip())
            is_explicit = index.get("explicit") or index.get("priority") == "explicit"
            if is_explicit and not (index.get("name") and index["name"] in self._used_indexes):
                contents.note(line, "dropped", "no chosen package comes from this index")
            else:
                packages = tuple(sorted(set(self._used_indexes[index["name"]]))) if is_explicit else ()
                is_default = bool(index.get("default")) and not is_explicit
                contents.indexes.append(IndexEntry(line, line.text, is_default, packages))
        for key in ("index-url", "extra-index-url", "find-links"):
            for url in as_list(pyproject.uv.get(key)):
                contents.indexes.append(IndexEntry(pyproject.line(url), url.strip(), is_default=key == "index-url"))
