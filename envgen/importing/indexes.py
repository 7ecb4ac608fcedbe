"""The indexes that a file names. None is contacted, and none is used unless the user trusts it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from urllib.parse import unquote

from msgspec.structs import replace

from envgen.errors import BadInput
from envgen.importing.draft import Certainty, Draft, variant_in
from envgen.importing.model import IndexEntry
from envgen.importing.secrets import without_password
from envgen.matrix.loading import load_matrix
from envgen.resolve.request import Request
from envgen.sources.addresses import server_of, site_of, strip_credentials
from envgen.sources.tokens import hide_tokens, tokens_in

#: These serve torch extensions, with one page for each torch and CUDA.
_EXTENSION_SITES = ("pyg.org", "pytorch-geometric.com", "openmmlab.com", "dgl.ai")
_FORMER_MIRRORS = ("douban.com", "doubanio.com", "163.com", "baidu.com")


def _plain_url(url: str) -> str | None:
    """Return an HTTP URL without credentials, fragment and final slash, or None if it is no such URL."""
    url = url.partition("#")[0]
    if not re.fullmatch(r"(?i)https?://[!-~]+", url):
        return None
    try:
        url = strip_credentials(url)
        return url.rstrip("/") if site_of(url) else None
    except ValueError:
        return None


def trusted_indexes(saved: Sequence[str], given: Sequence[str]) -> tuple[str, ...]:
    """Return the request's indexes, followed by those of --trust-index."""
    indexes = list(saved)
    hide_tokens(*saved)
    for text in given:
        if tokens_in(text) and text.strip().rstrip("/") not in saved:
            raise BadInput(
                "The URL of --trust-index has a token in its path, and envgen.toml is meant to be committed.",
                "Add the URL to pip's extra-index-url instead, and import without --trust-index.",
            )
        url = _plain_url(text.strip())
        if url is None:
            raise BadInput("--trust-index takes an HTTP URL.", "Give it as the import shows it.")
        if url not in map(_plain_url, indexes):
            indexes.append(url)
    return tuple(indexes)


def with_own_indexes(request: Request, entries: Sequence[IndexEntry]) -> Request:
    """Return the request with the indexes of the file that it follows, which are as trusted as its own."""
    indexes, mirrors, limited = list(request.indexes), list(request.mirrors), dict(request.index_packages)
    for entry in entries:
        url = _plain_url(without_password(entry.url))
        if url is None or tokens_in(without_password(entry.url)):
            continue
        is_for_torch = _is_torch_index(url) or bool(variant_in(url.rpartition("/")[2]))
        is_pypi = _why_unneeded(url) and not _is_public_mirror(url)
        if entry.is_default and not (is_for_torch or is_pypi):
            mirrors.append(url)
        if not _why_unneeded(url):
            indexes.append(url)
            if entry.packages:
                limited[url] = entry.packages
    return replace(request, indexes=tuple(dict.fromkeys(indexes)), mirrors=tuple(mirrors), index_packages=limited)


def convert_index(draft: Draft, index: IndexEntry) -> None:
    """Report whether the index is used, and take from its URL a hint of the author's variant."""
    contents = draft.contents
    url = _plain_url(without_password(index.url))
    if url is None:
        contents.warn(index.line, "dropped", "not an HTTP URL; a directory of wheels can be given with --mirror")
        return

    if _is_torch_index(url):
        draft.hint(Certainty.INDEX, index.line, variant_in(unquote(url)))
    elif site_of(url) in _EXTENSION_SITES:
        draft.hint(Certainty.LEFTOVER, index.line, variant_in(unquote(url)))

    if url in map(_plain_url, draft.indexes):
        reason = "it is in the request's indexes"
        if url != index.url.rstrip("/"):
            reason += "; its credentials are left out, and belong in ~/.netrc"
        contents.note(index.line, "trusted", reason)
    elif why := _why_unneeded(url):
        contents.note(index.line, "dropped", why)
    elif tokens_in(without_password(index.url)):
        reason = "its URL has a token in its path, so it belongs in pip's extra-index-url, not in the request"
        contents.warn(index.line, "left out", reason)
    else:
        reason = f"an index can supply any package, so it is used only after --trust-index {url}"
        contents.warn(index.line, "left out", reason)


def _is_public_mirror(url: str) -> bool:
    sites = {*_FORMER_MIRRORS, *(site_of(row["pypi"]) for row in load_matrix().mirrors)}
    return site_of(url) in sites and bool(re.match(r"mirror|pypi|repo\.", server_of(url)))


def _is_torch_index(url: str) -> bool:
    return site_of(url) == "pytorch.org" or ("torch" in url and _is_public_mirror(url))


def _why_unneeded(url: str) -> str | None:
    """Return why envgen can do without this index, or None if it may have packages of its own."""
    if _is_torch_index(url):
        return "envgen chooses where torch comes from, by the build that suits the GPU"
    if site_of(url) in _EXTENSION_SITES:
        return "its files are for one torch and CUDA; envgen finds the page for the chosen build"
    if _is_public_mirror(url):
        return "a public mirror, near its author; envgen uses your own, or --mirror"
    if re.fullmatch(r"(www\.)?pypi\.(python\.)?\w+", server_of(url)) and site_of(url).endswith(".org"):
        return "PyPI is used anyway"
    return None
