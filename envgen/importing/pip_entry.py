"""Parsing a pip entry, which is a requirement, a URL or a path, into a form that works on other machines."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename

from envgen.errors import holds_secret
from envgen.importing.draft import Certainty, Draft, DraftRequirement, variant_in
from envgen.importing.formats.requirements import is_file
from envgen.importing.markers import all_of
from envgen.importing.model import MAX_LINE, Line, PipEntry
from envgen.importing.secrets import known_parts, without_password
from envgen.resolve.names import in_family, kind_of
from envgen.resolve.packages import has_credentials
from envgen.sources.addresses import local_path, strip_credentials

_URL = re.compile(
    r"(?:(?P<head>[\w.-]+ ?(?:\[[^\]]*\])?) ?@ ?)?(?P<url>(?:[a-z+]+://|file:|git\+)\S+?)(?:(?: ?; | ;)(?P<marker>.+))?"
)
_PATH = re.compile(r"[./~\\]|[A-Za-z]:[/\\]|[\w.-]+[/\\][^:@]*$|[^:@ ]+\.(whl|tar\.gz|zip)$")
#: The name and the extras in the value of #egg=, without a version.
_EGG = re.compile(r"[\w.-]*?(?=-\d+\.|-dev$|[^\w.-]|$)(\[.*\])?")


class _WheelName(Struct, frozen=True):
    """What a wheel's file name tells. All is empty for a file that is no wheel."""

    project: str = ""
    version: str = ""
    #: The one Python series that it is for, if it is for one.
    python: str = ""


class _SplitUrl(Struct, frozen=True):
    written: str
    #: Without password, query and fragment.
    base: str
    query: str
    fragment: str


def parse_entry(draft: Draft, entry: PipEntry) -> DraftRequirement | None:
    """Return the entry as a requirement, or None after reporting why it cannot be used."""
    if len(entry.text) > MAX_LINE:
        raise entry.line.error(f"is longer than {MAX_LINE} characters")
    # The name before a path, as in `a @ ./a`, adds nothing.
    text = re.sub(r"^[\w.-]+ ?@ ?(?=[./])", "", entry.text)
    path, _, marker = text.partition(";")
    if match := _URL.fullmatch(text):
        requirement = _from_url(draft, entry, match)
        marker = match["marker"] or ""
    elif entry.editable or _PATH.match(path.strip()):
        requirement = _from_path(draft, entry.line, path)
    else:
        requirement = _from_requirement(draft, entry.line, text)
        marker = requirement.marker
    if requirement is None:
        return None
    return replace(requirement, marker=all_of(entry.line, marker, entry.marker))


def _from_requirement(draft: Draft, line: Line, text: str) -> DraftRequirement:
    # Old pips let these through: >=1.2.* and >=1.2+cu118.
    repaired = re.sub(r"((?:[<>]=?|~=) ?[\d.]*\d)(?:\.\*|\+[\w.]+)", r"\1", text)
    if repaired != text:
        draft.contents.note(line, "changed", "a range's bound can have no star or local tag")
    try:
        parsed = Requirement(repaired)
    except (InvalidRequirement, RecursionError) as error:
        hint = " (pip pins with ==)" if re.match(r"[\w.-]+ ?=[^=]", text) else ""
        raise line.error(f"is not a requirement{hint}") from error
    return DraftRequirement(
        line,
        name=parsed.name,
        specifier=parsed.specifier,
        extras=frozenset(parsed.extras),
        url=parsed.url or "",
        marker=str(parsed.marker or ""),
    )


def _from_url(draft: Draft, entry: PipEntry, match: re.Match[str]) -> DraftRequirement | None:
    contents = draft.contents
    line = entry.line
    url = _split_url(match["url"])
    wheel = _wheel_name(url.base)
    head = match["head"] or wheel.project or _egg_name(url.fragment)
    requirement = _from_requirement(draft, line, head) if head else DraftRequirement(line)
    by_name = replace(requirement, specifier=SpecifierSet(f"=={wheel.version}" if wheel.version else ""))

    if path := local_path(url.base.removeprefix("git+")):
        if not requirement.name or (_is_in_project(path, draft.root) and not in_family(requirement.name)):
            return _from_path(draft, line, str(path))
        contents.note(line, "changed", "the path is on the author's machine, so the package is asked for by its name")
        return by_name

    if in_family(requirement.name) or (wheel.version and kind_of(requirement.name) == "bound"):
        reason = "it is asked for by name, because envgen chooses the file that suits the GPU and torch"
        contents.note(line, "changed", reason)
        draft.hint(Certainty.INDEX, line, variant_in(unquote(url.base)))
        has_marker = match["marker"] or entry.marker
        if wheel.python and not has_marker and not contents.python:
            contents.python = line, f"=={wheel.python}.*"
        return by_name

    return _with_url(draft, entry, requirement, url)


def _split_url(written: str) -> _SplitUrl:
    rest, _, fragment = without_password(written).partition("#")
    base, _, query = rest.partition("?")
    return _SplitUrl(written, base, query, fragment)


def _egg_name(fragment: str) -> str:
    for part in known_parts(fragment):
        if part.startswith("egg="):
            egg = _EGG.match(part.removeprefix("egg="))
            return egg[0] if egg else ""
    return ""


def _is_in_project(path: Path, root: Path) -> bool:
    # On Windows, a path from Linux has an anchor without being absolute.
    return not path.anchor or (os.path.lexists(path) and path.is_relative_to(root))


def _with_url(draft: Draft, entry: PipEntry, requirement: DraftRequirement, url: _SplitUrl) -> DraftRequirement | None:
    """Return the requirement with its URL in a form that may be committed, or None if it cannot be installed."""
    contents = draft.contents
    line = entry.line
    base = re.sub(r"^git\+(\w+@[\w.-]+):", r"git+ssh://\1/", url.base)
    base = re.sub(r"^(?:git\+)?git://", "git+https://", base)
    if url.query:
        reason = "its query is left out, as it may hold credentials; if the server needs it, download the file"
        contents.warn(line, "changed", reason)
    parts = known_parts(url.fragment)
    if len(parts) < sum(map(bool, url.fragment.split("&"))):
        contents.note(line, "changed", "after its #, only a hash and a subdirectory are kept")
    if has_credentials(base) or holds_secret(base) or without_password(url.written) != url.written:
        base = strip_credentials(base)
        contents.warn(line, "changed", "its credentials are left out; put them in ~/.netrc or git's helper")
    if not re.match(r"(git\+(https?|ssh)|https?)://", base) or "${" in base:
        contents.warn(line, "dropped", "envgen installs from git and HTTP URLs, without variables in them")
        return None

    fragment = "&".join(part for part in parts if not part.startswith("egg="))
    requirement = replace(requirement, url=f"{base}#{fragment}" if fragment else base)
    if entry.editable:
        contents.note(line, "changed", f"written as {requirement.text}, and not editable")
    elif not url.written.startswith(base):
        contents.note(line, "changed", f"written as {requirement.text}")
    return requirement


def _wheel_name(location: str) -> _WheelName:
    filename = re.split(r"[/\\]", unquote(location.partition("?")[0]))[-1]
    try:
        project, version, _, tags = parse_wheel_filename(filename)
    except ValueError:
        return _WheelName()
    abi = re.match(r"cp3(\d+)", min(tag.abi for tag in tags))
    return _WheelName(project, str(version), f"3.{abi[1]}" if abi else "")


def _from_path(draft: Draft, line: Line, text: str) -> DraftRequirement | None:
    """Return the path as the project's root sees it, or None if it does not exist."""
    contents = draft.contents
    written, bracket, extras = text.strip().replace("\\", "/").partition("[")
    wheel = _wheel_name(written)
    if in_family(wheel.project) or kind_of(wheel.project) == "bound":
        contents.note(line, "changed", "it is asked for by name, because envgen chooses the file that suits the GPU")
        return DraftRequirement(line, wheel.project, SpecifierSet(f"=={wheel.version}"))

    # conda reads a path from the file's directory, and pip from where it is run.
    bases = (line.file.parent, contents.origin.parent, draft.root)
    path = _best_path([Path(os.path.normpath(base / written)) for base in bases])
    if path is None or path.anchor != draft.root.anchor:
        contents.warn(line, "dropped", "there is no such path here; fetch it (a git submodule?) and import again")
        return None
    if not _is_installable(path):
        contents.warn(line, "noted", "the directory has no setup.py or pyproject.toml yet (a git submodule?)")

    relative = Path(os.path.relpath(path, draft.root)).as_posix()
    if relative.partition("/")[0] not in (".", ".."):
        relative = f"./{relative}"
    package = relative + bracket + extras
    if package != line.text:
        contents.note(line, "changed", f"written as {package}, from the project's root")
    return DraftRequirement(line, url=package)


def _best_path(paths: list[Path]) -> Path | None:
    """Return the first path that can be installed, or else the first that exists."""
    installable = filter(_is_installable, paths)
    return next(filter(os.path.lexists, (*installable, *paths)), None)


def _is_installable(path: Path) -> bool:
    return any(map(is_file, (path, path / "pyproject.toml", path / "setup.py")))
