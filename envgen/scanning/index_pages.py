"""Every torch wheel that the sources list, sorted into builds."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec import Struct

from envgen.errors import SourceFailed
from envgen.matrix.builds import PYPI, PYTORCH_INDEX
from envgen.matrix.rows import VARIANT
from envgen.sources.addresses import local_path
from envgen.sources.http import Forbidden
from envgen.sources.index_selector import IndexLocation, IndexSelector
from envgen.sources.page_cache import MAX_PAGE_BYTES
from envgen.sources.pages import Link
from envgen.sources.tags import system_needed_by
from envgen.sources.wheels import known_hash
from envgen.versions import is_dotted, version_tuple

_PLATFORMS = ("linux-x86_64", "linux-aarch64", "windows-x86_64", "windows-arm64", "macos-arm64", "macos-x86_64")
_MAX_VARIANTS = 200


class PublishedBuild(Struct, frozen=True):
    """The wheels of one build on one index, one for each Python."""

    release: str
    platform: str
    source: str
    #: The local tag; empty where only the wheel's inside tells the variant.
    tag: str
    location: IndexLocation
    links: tuple[Link, ...]

    def __str__(self) -> str:
        version = f"{self.release}+{self.tag}" if self.tag else self.release
        return f"{version} for {self.platform}"

    def pythons(self) -> set[str]:
        return pythons_in(self.links)

    def hashes(self) -> set[str]:
        """Return the hashes that are known without downloading a file."""
        return set(filter(None, map(known_hash, self.links)))


def pythons_in(links: Iterable[Link]) -> set[str]:
    """Return the CPython versions that the wheels are for. Free-threaded builds are left out."""
    pythons = set()
    for link in links:
        for tag in link.tags:
            match = re.fullmatch(r"cp(\d)(\d\d?)", tag.interpreter)
            if match and not tag.abi.endswith("t"):
                pythons.add(f"{match[1]}.{match[2]}")
    return pythons


def platforms_of(link: Link) -> list[str]:
    """Return the platforms that a wheel installs on."""
    return [platform for platform in _PLATFORMS if any(system_needed_by(tag.platform, platform) for tag in link.tags)]


def _is_release(link: Link) -> bool:
    """Return whether the link is a wheel of a final release, and is not yanked."""
    return bool(link.tags) and not link.yanked and is_dotted(link.version.public, 3, 3)


def list_wheels(selector: IndexSelector, location: IndexLocation, project: str, variants: list[str]) -> list[Link]:
    """Return a project's released wheels, from every page that the index may have for these variants.

    Raises SourceFailed if the index does not answer.
    """
    pages = []
    for layout in location.layouts:
        pages += [location.url + layout.format(variant=variant, project=project) for variant in variants]

    links_by_filename: dict[str, Link] = {}
    for page in dict.fromkeys(pages):
        try:
            links = selector.pages.files(page, project)
        except Forbidden:
            # Some indexes answer 403 for a page that they do not have.
            if location.denies_unknown or location.url == selector.sources.pytorch_index:
                continue
            raise
        links_by_filename |= {link.filename: link for link in links if _is_release(link)}
    return list(links_by_filename.values())


def _variants_at(selector: IndexSelector, location: IndexLocation, usual: list[str]) -> list[str]:
    """Return the variants that the index's front page links to, and the usual ones, since it may have no such page."""
    variants = list(usual)
    if directory := local_path(location.url):
        variants += [path.name for path in directory.glob("*") if re.fullmatch(VARIANT, path.name)]
    elif "{variant}" in location.layouts[0] and not selector.copies_pypi(location.url):
        client = selector.downloads.client
        with suppress(SourceFailed), client.get(f"{location.url}/", {}) as response:
            if response.status_code == 200:
                page = client.body(response, location.url, MAX_PAGE_BYTES).decode(errors="replace")
                variants += re.findall(rf"""[/"']({VARIANT})/?["']""", page)
    return list(dict.fromkeys(variants))[:_MAX_VARIANTS]


def published_builds(
    selector: IndexSelector, location: IndexLocation, usual_variants: list[str]
) -> Iterator[PublishedBuild]:
    """Yield the builds of torch that an index has, the oldest release first."""
    variants = _variants_at(selector, location, usual_variants)
    builds: dict[tuple[str, str, str, str], list[Link]] = {}
    for link in list_wheels(selector, location, "torch", variants):
        for platform in platforms_of(link):
            if source := _source_of(link, platform):
                key = (link.version.public, platform, source, link.version.local or "")
                builds.setdefault(key, []).append(link)

    for key in sorted(builds, key=lambda key: (version_tuple(key[0]), *key[1:])):
        links = sorted(builds[key], key=lambda link: link.filename)
        if pythons_in(links):
            yield PublishedBuild(*key, location, tuple(links))


def _source_of(link: Link, platform: str) -> str | None:
    """Return the source that published a torch wheel, or None if its name and URL do not tell the build."""
    if local_tag := link.version.local:
        return PYTORCH_INDEX if re.fullmatch(VARIANT, local_tag) else None
    # PyPI takes no `linux` wheel, so an untagged one is somebody's own build.
    if all(tag.platform.startswith("linux") for tag in link.tags):
        return None
    if not re.search(rf"/({VARIANT})/[^/]+$", link.url):
        return PYPI
    # PyTorch's index has the same untagged name in several directories; only a Mac's is of one kind.
    return PYTORCH_INDEX if platform.startswith("macos") else None
