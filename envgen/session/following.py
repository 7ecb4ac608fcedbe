"""A request that follows the project's own pyproject.toml, requirements.txt or environment.yml."""

from __future__ import annotations

import os
import re
from pathlib import Path

from msgspec.structs import replace

from envgen.errors import BadInput
from envgen.importing.following import Derived, declares_dependencies, derive_request
from envgen.importing.formats.pyproject.tables import package_name
from envgen.importing.history import date_sentence, read_history
from envgen.importing.ranges import overlap
from envgen.matrix.loading import load_matrix
from envgen.progress import Progress
from envgen.project.layout import DEFAULT_DIR, EnvironmentDir, check_name, followed_file, project_files, search_roots
from envgen.resolve.conda_specs import spec_name
from envgen.resolve.packages import normalise, parse_package
from envgen.resolve.request import Request
from envgen.resolve.request_values import parse_version_range
from envgen.session.request import RequestChanges, apply_changes, names_entry, package_to_drop, relative_to_root
from envgen.session.session import Followed
from envgen.system.paths import absolute
from envgen.text import decode, encode_like, read_text


def find_project_file() -> Path | None:
    """Return the nearest file that lists a project's dependencies."""
    return next(
        (file for file in project_files() if file.name != "pyproject.toml" or declares_dependencies(file)), None
    )


def file_of_torch_project() -> Path | None:
    """Return the nearest project's file, if it can be read and asks for torch or a companion."""
    try:
        file = find_project_file()
        if file is None:
            return None
        contents = derive_request(Request(), file, _text_of(file), file.parent).contents
    except BadInput:
        return None
    names = {entry.name for entry in contents.conda} | {package_name(entry.text) for entry in contents.pip}
    return file if names & {*load_matrix().family, "pytorch"} else None


def directory_for(file: Path, parent: str | os.PathLike[str] | None) -> EnvironmentDir:
    """Return the directory of a new environment that is named after the file's project."""
    own_name = derive_request(Request(), file, _text_of(file), file.parent).contents.name
    # conda keeps these two for itself.
    name = own_name if own_name and own_name not in ("base", "root") else file.parent.name
    name = re.sub(r"[^\w.-]+", "-", name)[:64].strip(".-") or "project"
    root = next((root for root in search_roots() if root in file.parents), file.parent)
    return EnvironmentDir((absolute(parent) if parent else root / DEFAULT_DIR) / check_name(name))


def follow(own: Request, changes: RequestChanges, directory: EnvironmentDir) -> Followed:
    """Apply the run's changes: those of packages to the followed file where it has a place, and the rest to `own`."""
    path = followed_file(own, directory)
    assert path
    if changes.with_groups and changes.packages:
        raise BadInput(
            "Here --group takes a group of the project's file, and adds no package to it.",
            "`envgen add --group NAME PACKAGE` adds one. Otherwise give the group and the packages in separate runs.",
        )
    text = _text_of(path)
    original = path.read_bytes()
    own = replace(
        own,
        extras=tuple(dict.fromkeys([*own.extras, *changes.extras])),
        with_groups=tuple(dict.fromkeys([*own.with_groups, *changes.with_groups])),
    )
    followed = Followed(file=path, own=own, original=original, content=original)
    if changes.packages or changes.conda_packages or changes.dropped or changes.kernel:
        before = derive(followed, directory)
        edited, changes = _edit(path, text, changes, before, own, directory.root)
        if edited != text:
            followed = replace(followed, content=encode_like(edited, original, str(path)))
            followed = _with_group(followed, changes.group, directory)
    return replace(followed, own=apply_changes(followed.own, changes, directory.root))


def derive(followed: Followed, directory: EnvironmentDir) -> Derived:
    text = decode(followed.content, str(followed.file))
    return derive_request(followed.own, followed.file, text, directory.root)


def with_changed_request(followed: Followed, before: Request, after: Request) -> Followed:
    """Return the same with envgen.toml saying how the request `after` differs, since the file stays as it is."""
    own = followed.own
    old, new = (_by_rule_key(request) for request in (before, after))
    rules = {key: new.get(key, "") for key in old if new.get(key) != old[key]}
    rules |= {key: text for key, text in after.replace.items() if before.replace.get(key) != text}
    names = ("torch", "python", "accelerator", "as_of", "dated_by", "project")
    settings = {name: getattr(after, name) for name in names if getattr(after, name) != getattr(before, name)}
    specs = [spec for spec in after.conda_packages if spec not in before.conda_packages]
    own = replace(
        own,
        **settings,
        packages=(*own.packages, *(text for key, text in new.items() if key not in old)),
        conda_packages=(*(spec for spec in own.conda_packages if spec in after.conda_packages), *specs),
        constraints=(*own.constraints, *(text for text in after.constraints if text not in before.constraints)),
        replace={**own.replace, **rules},
    )
    return replace(followed, own=own)


def _by_rule_key(request: Request) -> dict[str, str]:
    return {parse_package(text).rule_key: text for text in request.all_packages}


def with_date_of_history(followed: Followed, progress: Progress) -> Followed:
    """Return the same with the date of the file's last commit, if the project has rested for long."""
    history = read_history(followed.file)
    if history is None or history.is_current:
        return followed
    progress.step("Date", date_sentence(history.day, f"{followed.file.name} was last committed"))
    return replace(followed, own=replace(followed.own, as_of=history.day, dated_by="git"))


def announce_following(derived: Derived, progress: Progress) -> None:
    """Say which file a new request follows, and what of it is not taken as it is written."""
    request, contents = derived.request, derived.contents
    progress.step("Follows", f"{request.follows}, which stays the one list of dependencies")
    for url in request.indexes:
        progress.step("Index", url)
    for line, reason in dict.fromkeys((change.line, change.reason) for change in contents.warnings):
        progress.warn(f"{line}: {reason}.")


def warn_of_overridden_torch(followed: Followed, directory: EnvironmentDir, progress: Progress) -> None:
    """Warn if the request's own torch is one that the file rules out."""
    own = followed.own.torch or ""
    listed = derive(replace(followed, own=replace(followed.own, torch=None)), directory).request.torch or ""
    if not overlap(*(parse_version_range(text, "torch", "2.7")[0] for text in (own, listed))):
        progress.warn(f"{followed.file.name} asks for torch {listed}, and stays so. For envgen, {own} overrides that.")


def _text_of(path: Path) -> str:
    if not path.is_file():
        raise BadInput(f"The request follows {path}, which is missing.", "Restore it, or name another with --follow.")
    return read_text(path)


def _edit(
    path: Path, text: str, changes: RequestChanges, derived: Derived, own: Request, root: Path
) -> tuple[str, RequestChanges]:
    """Return the file's new text, and the changes that it has no place for."""
    from envgen.importing.editing import editor_for

    editor = editor_for(path, text, root)
    before, settings = derived.request, derived.contents.followed
    assert settings
    packages = [
        text for text in changes.packages if not editor.add(relative_to_root(parse_package(text), root), changes.group)
    ]
    specs = [spec for spec in changes.conda_packages if not editor.add_conda(spec)]
    dropped = []
    for name in changes.dropped:
        package = package_to_drop(name, root)
        # A group that is not taken keeps the package, unless nothing else lists it.
        is_in_file = editor.drop(package, settings.unused_groups) or (
            not names_entry(before, name, root) and editor.drop(package)
        )
        if names_entry(own, name, root):
            dropped.append(name)
        elif not is_in_file:
            raise _not_in_file(name, path, before, root)
    names = {parse_package(text).name for text in before.all_packages} | set(map(spec_name, before.conda_packages))
    rest = replace(changes, packages=tuple(packages), conda_packages=tuple(specs), dropped=tuple(dropped))
    return editor.text, replace(rest, kernel=changes.kernel and "ipykernel" not in names)


def _not_in_file(name: str, path: Path, request: Request, root: Path) -> BadInput:
    remedy = "`envgen why` tells what brings a package in. To take one out of an extra, edit the file."
    if names_entry(request, name, root):
        remedy = (
            "It comes from an extra, or from a file that this one includes. Remove it there, and run `envgen create`."
        )
    return BadInput(f"{path.name} does not list {name[:80]!r} as a dependency.", remedy)


def _with_group(followed: Followed, group: str, directory: EnvironmentDir) -> Followed:
    """Return the same with the group taken, if the file has it and does not take it by default."""
    if not group or normalise(group) in followed.own.with_groups or followed.file.suffix != ".toml":
        return followed
    settings = derive(followed, directory).contents.followed
    if settings and group in settings.default_groups:
        return followed
    return replace(followed, own=replace(followed.own, with_groups=(*followed.own.with_groups, group)))
