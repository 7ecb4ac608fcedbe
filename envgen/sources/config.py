"""The sources that one run may take wheels from, and how to reach them."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from envgen.errors import BadInput
from envgen.matrix import builds
from envgen.matrix.builds import Build
from envgen.sources.addresses import origin_of, parse_url_or_path, site_of, strip_credentials
from envgen.sources.mirrors import Mirror, own_mirror_urls
from envgen.sources.pipconfig import pip_settings
from envgen.sources.tokens import hide_tokens
from envgen.sources.uvconfig import uv_settings
from envgen.system.paths import absolute
from envgen.text import join_words
from envgen.versions import at_least

PYTORCH_INDEX = "https://download.pytorch.org/whl"
#: Astral's index of torch extensions, which has a directory for each variant as PyTorch's has.
PREBUILT_INDEX = "https://wheels.astral.sh/simple"
#: AMD's own indexes, for ROCm before 10 and from then on, and NVIDIA's for JetPack 6.
AMD_INDEXES = ("https://repo.amd.com/rocm/whl-multi-arch", "https://stable.repo.amd.com/rocm/whl-next")
JETSON_INDEX = "https://pypi.jetson-ai-lab.io/jp6/cu126/+simple"
_BUNDLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
_TRUE = ("1", "true", "yes", "on", "y", "t")


class Network(Struct, frozen=True):
    """How to reach servers: certificates, the proxy and timeouts."""

    cert: str | None = None
    client_cert: str | None = None
    proxy: str | None = None
    trusted_hosts: tuple[str, ...] = ()
    timeout: float = 30.0
    retries: int = 2
    #: Sites that no link or redirect may lead to, each with the name of its index.
    avoided_sites: tuple[tuple[str, str], ...] = ()
    #: The origins that the user's own configuration names. Only they get .netrc's `default` entry.
    own_servers: tuple[str, ...] = ()


class SourceConfig(Struct, frozen=True):
    """The sources of wheels. Every URL is without a closing slash, and may hold credentials."""

    mirrors: tuple[Mirror, ...] = ()
    #: pip's `index-url`; None stands for the engine's default, PyPI.
    index: str | None = None
    extra_indexes: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    #: Those of the URLs above that only the request names. They rank after the user's own.
    requested: tuple[str, ...] = ()
    #: By the URL of an index, without credentials, the only packages that it may supply.
    index_packages: Mapping[str, tuple[str, ...]] = {}
    no_index: bool = False
    #: Each is None where it may not be contacted.
    pytorch_index: str | None = None
    prebuilt_index: str | None = None
    network: Network = Network()


def index_of(build: Build) -> str:
    """Return the URL below which the maker of a build that is not PyPI's has a page for each project."""
    if build.source == builds.JETSON_INDEX:
        return JETSON_INDEX
    if build.source == builds.AMD_INDEX:
        return AMD_INDEXES[at_least(build.accelerator.version or "0", "10")]
    return f"{PYTORCH_INDEX}/{build.variant}"


def is_true(value: str | None) -> bool:
    """Return whether a setting or a variable is true, as pip reads it."""
    return (value or "").strip().lower() in _TRUE


def pytorch_index_allowed(flag_given: bool) -> bool:
    """Return whether neither --no-pytorch-index nor ENVGEN_NO_PYTORCH_INDEX is given."""
    return not (flag_given or is_true(os.environ.get("ENVGEN_NO_PYTORCH_INDEX")))


def index_settings() -> dict[str, str]:
    """Return pip's settings, with uv's indexes added. If both name a main index, pip's counts."""
    settings = pip_settings()
    for key, urls in uv_settings().items():
        if urls and key == "index-url":
            settings.setdefault(key, urls)
        elif urls:
            # pip's own may end in a comment.
            settings[key] = f"{settings.get(key, '')}\n{urls}"
    return settings


def load_sources(mirrors: Sequence[Mirror], use_pytorch_index: bool, indexes: Sequence[str] = ()) -> SourceConfig:
    """Return the sources of the mirrors, of pip's and uv's configuration, and of the request's `indexes`."""
    pip = index_settings()
    request_urls = [_request_url(text) for text in indexes]
    no_index = is_true(pip.get("no-index"))
    index_urls = _urls_in_setting(pip, "index-url")
    extra_indexes = () if no_index else _urls_in_setting(pip, "extra-index-url")
    find_links = _urls_in_setting(pip, "find-links")
    pip_urls = [*index_urls, *extra_indexes, *find_links]
    own_urls = [*pip_urls, *own_mirror_urls(mirrors)]
    hide_tokens(*own_urls, *request_urls)

    sources = SourceConfig(
        mirrors=tuple(mirrors),
        index=index_urls[0] if index_urls and not no_index else None,
        extra_indexes=extra_indexes,
        find_links=find_links,
        no_index=no_index,
        pytorch_index=PYTORCH_INDEX if use_pytorch_index and not no_index else None,
        prebuilt_index=PREBUILT_INDEX if use_pytorch_index and not no_index else None,
        network=_network(pip, own_urls),
    )
    # pip's entry for the same index may have credentials, which a request cannot.
    in_pip = set(map(strip_credentials, pip_urls))
    new_urls = [url for url in request_urls if strip_credentials(url) not in in_pip]
    sources = _with_request(sources, new_urls, own_urls)
    return sources if use_pytorch_index else _avoiding_pytorch_index(sources)


def _request_url(text: str) -> str:
    url = parse_url_or_path(text, Path.cwd()) if "://" in text else None
    if not url:
        raise BadInput("One of the request's `indexes` is not a URL.", "Begin it with https://.")
    return url


def _urls_in_setting(pip: Mapping[str, str], key: str) -> tuple[str, ...]:
    """Return the URLs and directories that one of pip's settings lists, all as URLs."""
    urls = []
    without_comments = re.sub(r"\s#.*", "", pip.get(key, ""))
    for text in without_comments.split():
        # Like pip, skip a directory that is not there. A misspelt URL may be a private index, which must not be.
        if url := parse_url_or_path(text, Path.cwd()):
            urls.append(url)
        elif "://" in text or key == "index-url":
            raise BadInput(
                f"pip's or uv's {key} is not a plain URL.", "Correct it, without quotes; see `pip config debug`."
            )
    return tuple(dict.fromkeys(urls))


def _with_request(sources: SourceConfig, urls: Sequence[str], own_urls: Sequence[str]) -> SourceConfig:
    """Return the sources with the request's URLs as pip's last extra indexes and find-links pages."""
    pages = [url for url in urls if url.endswith((".html", ".htm"))]
    indexes = [] if sources.no_index else [url for url in urls if url not in pages]
    mirror_urls = [mirror.wheels for mirror in sources.mirrors if mirror.requested and mirror.wheels]
    return replace(
        sources,
        extra_indexes=(*sources.extra_indexes, *indexes),
        find_links=(*sources.find_links, *pages),
        requested=tuple(url for url in (*urls, *mirror_urls) if url not in own_urls),
    )


def _avoiding_pytorch_index(sources: SourceConfig) -> SourceConfig:
    """Return the sources with links to the makers' own sites forbidden, unless a named source is there."""
    named = [sources.index, *sources.extra_indexes, *sources.find_links]
    named += [mirror.wheels for mirror in sources.mirrors]
    named_sites = {site_of(url) for url in named if url}

    indexes = {PYTORCH_INDEX: "PyTorch's index", PREBUILT_INDEX: "Astral's index", JETSON_INDEX: "NVIDIA's index"}
    indexes |= dict.fromkeys(AMD_INDEXES, "AMD's index")
    avoided = {site_of(url): name for url, name in reversed(indexes.items()) if site_of(url) not in named_sites}
    return replace(sources, network=replace(sources.network, avoided_sites=tuple(avoided.items())))


def certificate_file(named: str | None, setting: str, variables: Sequence[str] = _BUNDLES) -> str | None:
    """Return the file that a setting names, or else the one that the first of `variables` names."""
    path = named or next(filter(None, map(os.environ.get, variables)), None)
    if not path:
        return None
    if not absolute(path).exists():
        settings = join_words([setting, *variables], "or")
        raise BadInput(f"The certificate file {path} does not exist.", f"Correct {settings}.")
    return str(absolute(path))


def _network(pip: Mapping[str, str], own_urls: Sequence[str]) -> Network:
    proxy = pip.get("proxy")
    if proxy and "://" not in proxy:
        proxy = f"http://{proxy}"
    timeout = 0.0
    if re.fullmatch(r"\d{1,6}(\.\d+)?", pip.get("timeout", "")):
        timeout = float(pip["timeout"])
    return Network(
        cert=certificate_file(pip.get("cert"), "pip's `cert`"),
        client_cert=certificate_file(pip.get("client-cert"), "pip's `client-cert`", ()),
        proxy=proxy,
        trusted_hosts=tuple(pip.get("trusted-host", "").split()),
        timeout=timeout or Network().timeout,
        own_servers=tuple(map(origin_of, own_urls)),
    )
