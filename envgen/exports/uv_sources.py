"""The `tool.uv.sources` and `tool.uv.index` entries that take torch and its extensions from their own indexes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import tomlkit

from envgen.exports.uv_markers import build_marker, lock_marker
from envgen.importing.formats.pyproject.exported import is_exported_source_marker
from envgen.lockfiles.requirements import LOCK_FILE, all_entries, linked_names
from envgen.matrix.builds import JETSON_INDEX, Build
from envgen.matrix.loading import load_matrix
from envgen.project.locks import Lock
from envgen.sources import config

#: For each package, its source on each platform: a `marker`, and an `index` or a `url`.
UvSources = dict[str, list[dict[str, str]]]

#: Starts the name of every index that an export adds. The build's variant follows.
_INDEX_PREFIX = "envgen-"


def sources_for(locks: Sequence[Lock]) -> UvSources:
    """Return the sources of the packages that the locks do not take from the default index."""
    sources: UvSources = {}
    for lock in locks:
        index = _index_name(lock.metadata.build)
        for name in linked_names(lock.files[LOCK_FILE]):
            sources.setdefault(name, []).append({"index": index, "marker": build_marker(lock)})
        for locked in all_entries(lock.files):
            if locked.url and _takes_url(locked.name) and not locked.url.startswith(("file:", "git+")):
                sources.setdefault(locked.name, []).append({"url": locked.url, "marker": lock_marker(lock)})
    return sources


def _index_name(build: Build) -> str:
    # NVIDIA's builds for Jetson share their variant with PyTorch's.
    return _INDEX_PREFIX + build.variant + ("-jetson" if build.source == JETSON_INDEX else "")


def _takes_url(name: str) -> bool:
    """Return whether envgen itself may lock the package by its URL."""
    matrix = load_matrix()
    return name in matrix.family or any(row.page or row.prebuilt for row in matrix.extensions if row.package == name)


def is_exported_source(name: str, source: Any) -> bool:
    """Return whether an entry of `tool.uv.sources` has the form that the export writes."""

    def is_exported_option(option: Any) -> bool:
        if not is_exported_source_marker(option.get("marker", "")):
            return False
        if option.keys() == {"url", "marker"}:
            return _takes_url(name)
        return bool(option.keys() == {"index", "marker"} and option["index"].startswith(_INDEX_PREFIX))

    return isinstance(source, list) and all(map(is_exported_option, source))


def merge_sources(uv: Any, sources: UvSources, locks: Sequence[Lock]) -> None:
    """Put the sources and their indexes into the `tool.uv` table, in place of an earlier export's."""
    for name, source in list(uv.get("sources", {}).items()):
        if name not in sources and is_exported_source(name, source):
            del uv["sources"][name]

    needed_indexes = set()
    for name, options in sources.items():
        tables = [_inline_table(option) for option in options]
        uv.setdefault("sources", tomlkit.table())[name] = multiline_array(tables)
        needed_indexes |= {option["index"] for option in options if "index" in option}
    builds = {_index_name(lock.metadata.build): lock.metadata.build for lock in locks}
    _merge_indexes(uv, {name: config.index_of(builds[name]) for name in needed_indexes})


def multiline_array(items: Sequence[Any]) -> Any:
    array = tomlkit.array()
    array.extend(items)
    return array.multiline(True)


def _inline_table(values: dict[str, str]) -> Any:
    table = tomlkit.inline_table()
    table.update(values)
    return table


def _merge_indexes(uv: Any, needed: Mapping[str, str]) -> None:
    """Add the needed indexes, and remove those of an earlier export that nothing refers to."""
    indexes = uv.get("index", tomlkit.aot())
    names = [index.get("name", "") for index in indexes]
    # The project's own sources may refer to an index of an earlier export.
    referenced = _referenced_indexes(uv)
    for position, name in reversed(list(enumerate(names))):
        if name.startswith(_INDEX_PREFIX) and name not in referenced:
            del indexes[position]

    for name in sorted(needed.keys() - set(names)):
        # Explicit, because its copies of other packages are stale.
        indexes.append({"name": name, "url": needed[name], "explicit": True})
    if needed and "index" not in uv:
        uv["index"] = indexes


def _referenced_indexes(uv: Any) -> set[str | None]:
    names: set[str | None] = set()
    for source in uv.get("sources", {}).values():
        options = source if isinstance(source, list) else [source]
        names.update(option.get("index") for option in options)
    return names
