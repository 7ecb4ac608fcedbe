"""What the project's own code and lock add to the request: packages, upper bounds, preferences and imports."""

from __future__ import annotations

from packaging.specifiers import SpecifierSet

from envgen.importing.draft import Draft, DraftRequirement
from envgen.importing.model import CondaEntry, Line
from envgen.importing.ranges import overlap
from envgen.matrix.loading import load_matrix
from envgen.resolve.names import in_family, kind_of, packages_with, pypi_name

MAX_IMPORTS = 200


def add_locked_versions(draft: Draft) -> None:
    """Prefer the versions of another tool's lock. torch brings its own CUDA and companions."""
    contents = draft.contents
    for name, version in contents.locked.items():
        if kind_of(name) != "cuda" and (name == "torch" or not in_family(name)):
            draft.prefer.setdefault(name, version)
    for path in contents.lock_files:
        contents.note(Line(path.name, path), "preferred", "its versions are taken where they fit")


def add_imported_packages(draft: Draft) -> None:
    """Ask for each well-known package that the code imports, and that the list leaves out."""
    listed = {requirement.package for requirement in draft.requirements.values()} | draft.conda.keys()
    for module, line in draft.contents.imports.items():
        packages = packages_with(module)
        if packages and listed.isdisjoint(packages):
            name = next((name for name in packages if name in draft.prefer), packages[0])
            listed.add(name)
            entry = Line(name, line.file, line.number)
            _, is_conda_only, conda_name = name.partition("::")
            if not is_conda_only:
                draft.add(DraftRequirement(entry, name))
            elif draft.backend == "pip" or pypi_name(conda_name) in draft.conda:
                continue
            else:
                draft.conda[conda_name] = [(CondaEntry(entry, conda_name), conda_name)]
            draft.contents.note(entry, "added", "the project's code imports it")


def add_upper_bounds(draft: Draft) -> None:
    """Keep each package below the release that has removed a name which the code uses, unless a pin says otherwise."""
    contents = draft.contents
    for row in load_matrix().api_changes:
        line = next((contents.used_names[name] for name in row.names.split() if name in contents.used_names), None)
        # torch pins Triton.
        if line is None or not row.versions.startswith("<") or row.package == "triton":
            continue
        name, bound = row.package, SpecifierSet(row.versions)
        listed = draft.requirements.get((name, ""))
        entry = Line(name + row.versions, line.file, line.number)
        reason = f"{line.file.name} uses {line.text}, which later releases lack"
        if name == "python":
            contents.python = contents.python or (entry, row.versions)
        elif (
            name in draft.conda
            or (listed and listed.url)
            or (name in draft.prefer and not bound.contains(draft.prefer[name]))
        ):
            continue
        elif listed and not overlap(listed.specifier, bound):
            contents.warn(line, "noted", f"{line.file.name} uses it, and {listed.text} lacks it")
        elif not (listed and listed.pin):
            draft.requirements[name, ""] = DraftRequirement(
                entry, name, bound & listed.specifier if listed else bound, listed.extras if listed else frozenset()
            )
            contents.note(entry, "added", reason)


def modules_to_verify(draft: Draft) -> tuple[str, ...]:
    """Return the imports that say more than that a listed package can be imported."""
    names = sorted(draft.contents.imports)
    parents = {name.rpartition(".")[0] for name in names}
    covered = parents | {name for name in names if name == "torch" or ("." not in name and packages_with(name))}
    return tuple(name for name in names if name not in covered)[:MAX_IMPORTS]
