"""What `--mirror` names: a known site, a URL or a directory."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from msgspec import Struct, to_builtins
from msgspec.structs import astuple, replace

from envgen.config import MirrorSetting, config_file, load_config
from envgen.errors import BadInput, redact
from envgen.matrix.loading import load_matrix
from envgen.sources.addresses import local_path, parse_url_or_path, strip_credentials
from envgen.sources.tokens import hide_tokens
from envgen.text import join_words

MAX_MIRRORS = 100


class Mirror(Struct, frozen=True):
    """A mirror's URLs. They have no closing slash, and may hold credentials."""

    #: What to give `--mirror`.
    label: str
    pypi: str | None
    #: Its copy of PyTorch's index, in any layout.
    wheels: str | None
    #: The directory that holds conda's channels, or `cloud/` with them in it.
    conda: str | None
    #: The nvidia channel, where that lies apart from the others.
    nvidia: str | None = None
    #: False for a bare URL, which may turn out to be any of these.
    known: bool = False
    #: Whether it is a bare URL that only the request names. The request may be a stranger's.
    requested: bool = False


def known_mirrors() -> dict[str, Mirror]:
    """Return the matrix's mirrors by name, as the user's config file corrects and extends them."""
    parts = MirrorSetting.__struct_fields__
    urls_by_name = {}
    for row in load_matrix().mirrors:
        urls_by_name[row["name"]] = {part: row[part] or None for part in parts}
    for name, setting in load_config().mirror.items():
        urls = urls_by_name.setdefault(name, dict.fromkeys(parts))
        for part, text in to_builtins(setting).items():
            if text is not None:
                urls[part] = _configured_url(name, part, text)
    return {name: Mirror(name, **urls, known=True, requested=False) for name, urls in urls_by_name.items()}


def _configured_url(name: str, part: str, text: str) -> str | None:
    """Return the URL that the config file gives for a part of a mirror. Empty text switches the part off."""
    if not text:
        return None
    hide_tokens(text)
    url = parse_url_or_path(text, config_file().parent)
    if not url:
        raise BadInput(
            f"{config_file()}: `{part}` of the mirror {name} is neither a URL nor a directory that exists.",
            "Begin it with https://, or leave it empty.",
        )
    return url


def named_mirrors(flags: Sequence[str], saved: Sequence[str], root: Path) -> list[Mirror]:
    """Return the mirrors of `--mirror`, ENVGEN_MIRROR, the request (`saved`) and the config file, in that order.

    The request's directories are relative to `root`. A bare URL that only the request names comes last, after the
    user's own mirrors.
    """
    # Each entry is a text, and the directory that it may be relative to.
    of_run = [(text, Path.cwd()) for text in (*flags, *_mirrors_in_variable())]
    of_request = [(text, root) for text in saved]
    of_config = [(text, config_file().parent) for text in load_config().mirrors]
    entries = dict.fromkeys([*of_run, *of_request, *of_config])
    if len(entries) > MAX_MIRRORS:
        raise BadInput(f"More than {MAX_MIRRORS} mirrors are named.", "Keep those that `envgen mirrors` ranks first.")

    known = cache(known_mirrors)
    mirrors = {(text, base): _parse_mirror(text, base, known) for text, base in entries}
    own_labels = {mirrors[entry].label for entry in (*of_run, *of_config)}
    own = []
    requested = []
    for mirror in dict.fromkeys(mirrors.values()):
        if mirror.known or mirror.label in own_labels:
            own.append(mirror)
        else:
            requested.append(replace(mirror, requested=True))
    return [*own, *requested]


def own_mirror_urls(mirrors: Sequence[Mirror]) -> list[str]:
    """Return the mirrors' URLs that the user has written, in a flag, the variable or the config file."""
    urls = [mirror.wheels for mirror in mirrors if not (mirror.known or mirror.requested)]
    for setting in load_config().mirror.values():
        urls += astuple(setting)
    return [url for url in urls if url]


def _mirrors_in_variable() -> list[str]:
    """Return the entries of ENVGEN_MIRROR: one path, which may have spaces in it, or a list."""
    value = os.environ.get("ENVGEN_MIRROR", "").strip()
    if value and parse_url_or_path(value, Path.cwd()):
        return [value]
    entries = []
    for word in value.split():
        # Names may also be separated by commas, which a URL may hold.
        if "/" in word:
            entries.append(word)
        else:
            entries += filter(None, word.split(","))
    return entries


def _parse_mirror(text: str, base: Path, known: Callable[[], dict[str, Mirror]]) -> Mirror:
    """Return the mirror that a name, a URL or a path stands for. A package's file stands for its directory."""
    hide_tokens(text)
    if re.fullmatch(r"\s*[\w-]+\s*", text):
        name = text.strip().lower().replace("_", "-")
        if name in known():
            return known()[name]
    url = parse_url_or_path(text, base)
    if url is None:
        raise BadInput(
            f"The mirror {redact(text)[:200]!r} is neither a URL nor a directory that exists, nor a known name.",
            f"Give a URL beginning with https://, a directory of packages, or {join_words(known(), 'or')}. "
            f"Mirrors come from --mirror, ENVGEN_MIRROR, envgen.toml and {config_file()}.",
        )
    if local_path(url) and url.endswith((".whl", ".conda", ".tar.bz2")):
        url = url.rpartition("/")[0]
    label = str(local_path(url) or strip_credentials(url))
    return Mirror(label, pypi=url, wheels=url, conda=url)
