"""envgen.toml: reading it, and saving changes without losing its comments."""

from __future__ import annotations

import re
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from envgen.errors import BadInput
from envgen.resolve.packages import has_credentials, normalise, parse_package
from envgen.resolve.request import Request
from envgen.resolve.variables import check_variables
from envgen.stored import check_format
from envgen.text import has_conflict, join_words, normalise_key, parse_toml, read_text

if TYPE_CHECKING:
    from tomlkit import TOMLDocument

FORMAT = 1
MAX_ENTRIES = 10_000
#: The fields of a request that envgen writes.
_SAVED = (
    "backend",
    "python",
    "torch",
    "accelerator",
    "toolkit",
    "packages",
    "conda_packages",
    "mirrors",
    "on_cpu",
    "as_of",
    "dated_by",
    "imports",
    "prefer",
    "prefer_accelerator",
    "indexes",
    "replace",
    "overrides",
    "constraints",
    "build_constraints",
    "build_dependencies",
    "follows",
    "extras",
    "with_groups",
    "project",
    "groups",
    "variables",
    "index_packages",
)


def load_request(path: Path) -> Request:
    """Read an envgen.toml. Raise BadInput if a setting is unknown or of the wrong type, or holds credentials."""
    return parse_request_file(read_text(path), path)


def parse_request_file(text: str, path: Path) -> Request:
    """Parse the text of an envgen.toml, as `load_request` does."""
    if has_conflict(text):
        raise BadInput(f"{path} has a merge conflict.", "Run `envgen lock`, which keeps the changes of both sides.")
    settings = _read_settings(text, path)
    try:
        request = msgspec.convert(settings, Request)
        for package in request.all_packages:
            parse_package(package)
        check_variables(request.variables)
        if misplaced := [name for name in request.variables if name in Request.__struct_encode_fields__]:
            raise BadInput(f"The setting {misplaced[0]} stands under [variables].", "Move it above the first table.")
    except msgspec.ValidationError as error:
        keys = join_words(Request.__struct_encode_fields__)
        remedy = f"Its settings are {keys}. packages, conda-packages and mirrors are lists."
        raise BadInput(f"{path}: {error}.", remedy) from error
    except BadInput as error:
        raise BadInput(f"{path}: {error.message}", error.remedy) from error

    if any(map(has_credentials, (*request.mirrors, *request.indexes))):
        raise BadInput(
            f"{path} holds a mirror's or an index's credentials, and is meant to be committed.",
            "Move them to ~/.netrc.",
        )
    return request


def _read_settings(text: str, path: Path) -> dict[str, Any]:
    """Return the file's settings in their usual spelling, without `format` and the empty ones."""
    data = parse_toml(text, path)
    settings = {normalise_key(key): _normalise_value(value) for key, value in data.items()}
    for key, value in settings.items():
        if isinstance(value, list | dict) and len(value) > MAX_ENTRIES:
            raise BadInput(
                f"{path}: {key[:40]} has more than {MAX_ENTRIES:,} entries.", "Check that it is the right file."
            )
    if len(settings) < len(data):
        raise BadInput(f"{path} has one setting twice, in different spellings.", "Remove one of them.")
    check_format(settings.pop("format", FORMAT), FORMAT, path)

    for key in ("backend", "accelerator"):
        if isinstance(settings.get(key), str):
            settings[key] = settings[key].lower()
    if isinstance(settings.get("variables"), dict):
        settings["variables"] = {name: _variable_text(value) for name, value in settings["variables"].items()}
    return {key: value for key, value in settings.items() if value != ""}


def _variable_text(value: Any) -> Any:
    """Return a number or a boolean as the text that stands in the file."""
    return str(value).lower() if isinstance(value, int) else value


def _normalise_value(value: Any) -> Any:
    """Return a number, a date or text as stripped text, also within a list. Anything else stays as it is."""
    if isinstance(value, list):
        return [item if isinstance(item, list) else _normalise_value(item) for item in value]
    # An unquoted date is TOML's own kind of value.
    if type(value) in (int, str, date):
        return str(value).strip()
    return value


def _package_name(entry: str) -> str:
    """Return what identifies an entry of any of the request's lists, whatever its version."""
    name = re.match(r"(?:\S+::)?(\w[\w.-]*)(?![\w.-]*(\+\w+)?://)", entry)
    return normalise(name[1]) if name else entry


def updated_request_file(path: Path, request: Request) -> bytes | None:
    """Return the file's content with `request` saved into it, or None if it already says the same."""
    before = load_request(path) if path.is_file() else None
    if before == request:
        return None

    from envgen.templating import render_template

    text = with_request(read_text(path) if before else render_template("envgen.toml.j2"), before, request)
    if before and b"\r" in path.read_bytes():
        text = text.replace("\n", "\r\n")
    return text.encode()


def with_request(text: str, before: Request | None, request: Request) -> str:
    """Return the text of a file that says `before`, changed to say `request`."""
    import tomlkit

    from envgen.project import toml_edits

    document = tomlkit.parse(text)
    spellings = {normalise_key(key): key for key in document}
    for field in _fields_to_save(before, request):
        key = normalise_key(field)
        _set(document, spellings.get(key, key), getattr(request, field))
    return toml_edits.dumps(document)


def _fields_to_save(before: Request | None, request: Request) -> list[str]:
    """Return the fields that have changed. A new file gets `packages`, and those that are not at their default."""
    if before is not None:
        return [field for field in _SAVED if getattr(request, field) != getattr(before, field)]
    default = Request()
    always = "follows" if request.follows else "packages"
    return [field for field in _SAVED if field == always or getattr(request, field) != getattr(default, field)]


def _set_groups(document: TOMLDocument, groups: dict[str, tuple[str, ...]]) -> None:
    import tomlkit

    from envgen.project import toml_edits

    table = document.setdefault("groups", tomlkit.table())
    for name in [name for name in table if name not in groups]:
        del table[name]
    for name, packages in groups.items():
        if list(packages) != table.get(name):
            toml_edits.set_array(table, name, packages, _package_name)


def _set(document: TOMLDocument, key: str, value: Any) -> None:
    from envgen.project import toml_edits

    if value is None:
        toml_edits.mark_removed(document, key)
    elif isinstance(value, tuple):
        toml_edits.set_array(document, key, value, _package_name)
    elif key == "groups":
        _set_groups(document, value)
    else:
        document[key] = value
