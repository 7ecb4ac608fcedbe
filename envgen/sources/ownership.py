"""Which source owns a project's name, so that a public package cannot take the place of a private one."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from envgen.errors import SourceFailed
from envgen.sources.addresses import strip_credentials
from envgen.sources.indexes import FIND_LINKS_LAYOUT, INDEX_LAYOUT, RUNTIME, Indexes, IndexLocation
from envgen.sources.pages import Link, NameFilter
from envgen.sources.wheels import known_hash

#: A project's files, by the URL of the page that lists them.
LinksByPage = dict[str, list[Link]]


def links_from_owner(indexes: Indexes, project: str, wanted: NameFilter | None = None) -> list[Link]:
    """Return the project's files from the one source that owns its name.

    A private source that lists the name owns it, and its errors do not fall through. The exception
    is a source whose every file is PyPI's own: that is a partial copy, and hides nothing newer.
    The user's own sources come before those that only the request names.

    Files that are not `wanted` may be left out, where no two sources need to be compared.
    """
    own_pages = _private_pages(indexes, project, requested=False)
    main_index = indexes.main_index
    if main_index and not (own_pages or indexes.variant_locations or _private_pages(indexes, project, requested=True)):
        return indexes.pages.files(f"{main_index}/{project}/", project, wanted) or _on_any_mirror(indexes, project)

    main_links = indexes.pages.files(f"{main_index}/{project}/", project) if main_index else []
    can_be_owned = bool(main_index) and not RUNTIME.fullmatch(project)
    if can_be_owned:
        owned = _owned_by_user(indexes, project, own_pages, main_links)
        if owned:
            return owned

    requested_pages: LinksByPage = {}
    # Without an index, nothing shows that the user's files are only copies.
    if main_index or not own_pages:
        requested_pages = _private_pages(indexes, project, requested=True)
    if can_be_owned:
        owned = _owned_by_request(indexes, project, requested_pages, main_links)
        if owned:
            return main_links if _main_has_private(indexes, project, main_links) else owned

    # No source owns it. For each file name, the last of these wins.
    by_filename = {}
    for links in (*reversed(requested_pages.values()), *reversed(own_pages.values()), main_links):
        for link in links:
            by_filename[link.filename] = link
    return list(by_filename.values()) or _on_any_mirror(indexes, project)


def _private_pages(indexes: Indexes, project: str, requested: bool) -> LinksByPage:
    """Return the files on each private page that lists the project: the request's pages, or the user's."""
    urls = [url for url in indexes.private_indexes if indexes.may_supply(url, project)]
    pages = [f"{url}/{project}/" for url in urls if indexes.is_requested(url) == requested]
    pages += [url for url in indexes.find_links_pages if indexes.is_requested(url) == requested]
    links_by_page = {}
    for page in pages:
        if links := indexes.pages.files(page, project):
            links_by_page[page] = links
    return links_by_page


def _owned_by_user(indexes: Indexes, project: str, pages: LinksByPage, main_links: list[Link]) -> list[Link]:
    """Return the files of the first of the user's own sources that is no partial copy of PyPI."""
    locations = [location for location in indexes.variant_locations if not indexes.is_requested(location.url)]
    public_links = main_links
    if (pages or locations) and indexes.is_requested(indexes.main_index):
        # The request's mirror could list the hashes of a private package, to pass it off as a copy.
        public_links = _on_pypi(indexes, project) or []
    if links := _private_variant_links(indexes, project, locations, public_links):
        return links

    page = _first_private_page(pages, public_links)
    if page is None:
        return []
    main_has_other_files = bool(_listed_hashes(public_links) - set(map(known_hash, pages[page])))
    if main_has_other_files and _as_public_as_main(indexes, page.removesuffix(f"/{project}/")):
        main_index = strip_credentials(indexes.main_index or "")
        raise SourceFailed(
            f"{strip_credentials(page)} and {main_index} have different packages named {project}, "
            "and since both also copy PyPI, it is not clear which is the private one.",
            "Configure pip with the private one alone, or name the public one with --mirror.",
        )
    return pages[page]


def _owned_by_request(indexes: Indexes, project: str, pages: LinksByPage, main_links: list[Link]) -> list[Link]:
    """Return the files of the first of the request's sources that is no partial copy of PyPI."""
    locations = [location for location in indexes.variant_locations if indexes.is_requested(location.url)]
    if links := _private_variant_links(indexes, project, locations, main_links):
        return links
    page = _first_private_page(pages, main_links)
    return [] if page is None else pages[page]


def _private_variant_links(
    indexes: Indexes, project: str, locations: Sequence[IndexLocation], public_links: Sequence[Link]
) -> list[Link]:
    """Return the files of the first location that only looks like a copy of PyTorch's index."""
    for location in locations:
        links = indexes.listed_at(location, "", project)
        # A copy of PyTorch's index has some of PyPI's own files. One that has none of them is private.
        if links and not _shared(links, public_links):
            return links
    return []


def _first_private_page(pages: LinksByPage, public_links: Sequence[Link]) -> str | None:
    """Return the first page with a file whose hash is not that of a public one."""
    public_hashes = _listed_hashes(public_links)
    for page, links in pages.items():
        if not set(map(known_hash, links)) <= public_hashes:
            return page
    return None


def _as_public_as_main(indexes: Indexes, url: str) -> bool:
    """Return whether a private index could as well be the public one, and the main index the private one."""
    if indexes.main_index in (indexes.first_pypi_mirror, indexes.default_index()):
        return False
    return url in indexes.private_indexes and indexes.copies_pypi(url)


def _main_has_private(indexes: Indexes, project: str, main_links: list[Link]) -> bool:
    """Return whether the user's main index has a private package under a name that the request's index lists.

    A company's index often serves its own packages and PyPI's at one URL.
    """
    url = indexes.main_index or ""
    if not main_links or indexes.is_requested(url) or indexes.is_pypi(IndexLocation(url)):
        return False
    on_pypi = _on_pypi(indexes, project)
    copies = _shared(main_links, on_pypi or [])
    if on_pypi is None or 0 < len(copies) < len(main_links):
        raise SourceFailed(
            f"An index of envgen.toml and your own, {strip_credentials(url)}, have different packages "
            f"named {project}, and PyPI does not show that yours is only a copy.",
            "If you trust the request's index, add its URL to pip's extra-index-url. "
            "Otherwise remove it from envgen.toml.",
        )
    if copies:
        return False
    indexes.downloads.note(f"{project} is taken from your own index, not from the one that envgen.toml names.")
    return True


def _on_pypi(indexes: Indexes, project: str) -> list[Link] | None:
    """Return the project's files on PyPI, or None where PyPI cannot or may not be asked."""
    if indexes.sources.no_index:
        return None
    return indexes.witnesses.files(indexes.default_index(), project)


def _on_any_mirror(indexes: Indexes, project: str) -> list[Link]:
    """Return the project's files on the first mirror, of those named by URL, that has any.

    This is only for a name that nothing else has. Any other could be one of the stale copies on PyTorch's index.
    """
    for mirror in indexes.sources.mirrors:
        if mirror.known or not mirror.pypi:
            continue
        location = IndexLocation(mirror.pypi, INDEX_LAYOUT + FIND_LINKS_LAYOUT, denies_unknown=True)
        with suppress(SourceFailed):
            if links := indexes.listed_at(location, "", project):
                return links
    return []


def _listed_hashes(links: Sequence[Link]) -> set[str]:
    return {link.sha256 for link in links if link.sha256}


def _shared(links: Sequence[Link], others: Sequence[Link]) -> list[Link]:
    """Return those of `links` that `others` has too: by hash, or by name where the source lists no hash."""
    identities = _listed_hashes(others) | {other.filename for other in others}
    return [link for link in links if (link.sha256 or link.filename) in identities]
