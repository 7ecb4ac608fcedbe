"""uv's index settings, from the user's and the system's uv.toml and from its variables. They are never written."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import Any
from urllib.parse import quote

from envgen.errors import BadInput
from envgen.text import read_toml

Settings = dict[str, Any]


def uv_settings() -> dict[str, str]:
    """Return the user's own indexes, under the names of pip's settings."""
    defaults = _in_variables("UV_DEFAULT_INDEX", "UV_INDEX_URL")
    others = _in_variables("UV_INDEX", "UV_EXTRA_INDEX_URL")
    pages = os.environ.get("UV_FIND_LINKS", "").split(",")
    for file in _files():
        settings = read_toml(file)
        for index in _indexes(settings, file):
            if not index.get("explicit"):
                (defaults if index.get("default") else others).append(_with_login(index))
        for table in (settings.get("pip"), settings):
            if isinstance(table, dict):
                defaults += _texts(table.get("index-url"))
                others += _texts(table.get("extra-index-url"))
                pages += _texts(table.get("find-links"))
    found = {"index-url": defaults[:1], "extra-index-url": others, "find-links": pages}
    return {key: " ".join(urls).strip() for key, urls in found.items()}


def indexes_with_logins(project_file: Path) -> list[str]:
    """Return the URLs of the project's named indexes, with the logins that uv's variables hold for them."""
    file = project_file.with_name("uv.toml")
    if file.is_file():
        return [_with_login(index) for index in _indexes(read_toml(file), file)]
    if project_file.suffix != ".toml":
        return []
    settings = read_toml(project_file).get("tool", {}).get("uv", {})
    return [_with_login(index) for index in _indexes(settings, project_file)]


def _files() -> list[Path]:
    """Return the files that uv reads outside a project, from the strongest to the weakest."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [Path(named)]
    if os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true"):
        return []
    if sys.platform == "win32":
        directories = [os.environ.get("APPDATA", ""), os.environ.get("PROGRAMDATA", "")]
    else:
        user = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111
        directories = [user, *os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":"), "/etc"]
    files = [Path(directory, "uv", "uv.toml") for directory in directories if directory]
    return [file for file in files if os.access(file, os.R_OK)]


def _indexes(settings: Settings, file: Path) -> list[Settings]:
    indexes = settings.get("index", [])
    if not isinstance(indexes, list) or not all(isinstance(index, dict) for index in indexes):
        raise BadInput(f"{file}: `index` is not a list of tables.", "Write each one under [[index]], with its url.")
    return [index for index in indexes if isinstance(index.get("url"), str)]


def _in_variables(*names: str) -> list[str]:
    urls = []
    for word in " ".join(os.environ.get(name, "") for name in names).split():
        named = re.fullmatch(r"([\w.-]+)=(.+)", word)
        urls.append(_with_login({"name": named[1], "url": named[2]}) if named else word)
    return urls


def _with_login(index: Settings) -> str:
    url: str = index["url"].strip().rstrip("/")
    prefix = "UV_INDEX_" + re.sub(r"[^A-Z0-9]", "_", str(index.get("name", "")).upper())
    user, password = (quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD"))
    if not (user or password) or "@" in url:
        return url
    return url.replace("://", f"://{user}:{password}@", 1)


def _texts(value: object) -> list[str]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]
