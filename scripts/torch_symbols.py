"""Rewrite matrices/torch-symbols.csv from the libraries in PyPI's wheels of torch.

Run `python scripts/torch_symbols.py` after `envgen matrix update --into matrices` has added a release.
Each release's exports are kept in envgen's cache, so only the first run reads them all.
"""

from __future__ import annotations

import gzip
import io
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from envgen.backends.wheels.uv import default_index
from envgen.config import cache_dir
from envgen.matrix.loading import SYMBOLS_TABLE, read_matrix
from envgen.matrix.rows import MEASURED, WHEEL
from envgen.matrix.symbols import symbol_rows
from envgen.native.wheel import torch_exports
from envgen.progress import Silent
from envgen.scanning.index_pages import platforms_of
from envgen.scanning.storing import write_table
from envgen.sources.config import load_sources
from envgen.sources.downloads import Downloads
from envgen.sources.http import Client, RemoteFile
from envgen.sources.index_selector import IndexSelector
from envgen.sources.pages import Link
from envgen.system.paths import write_atomically
from envgen.versions import at_least

MATRICES = Path(__file__).parents[1] / "matrices"
#: PyPI's builds for Arm changed from CPU to CUDA, which would make every CUDA symbol look new.
PLATFORMS = ("linux-x86_64", "windows-x86_64")
OLDEST = "1.12.0"
USUAL_PYTHON = "cp311"
REQUEST_BYTES = 2**24
WHEELS_AT_ONCE = 5


def main() -> None:
    matrix = read_matrix(MATRICES)
    releases = [release for release in matrix.releases if at_least(release, OLDEST)]
    sources = load_sources(mirrors=(), use_pytorch_index=False, indexes=())
    client = Client(sources.network)
    selector = IndexSelector(sources, Downloads(client, Silent()), default_index)
    wheels = selector.pages.files(f"{default_index()}/torch/", "torch")

    rows = []
    for platform in PLATFORMS:
        chosen = [wheel_of(release, platform, wheels) for release in releases]
        with ThreadPoolExecutor(WHEELS_AT_ONCE) as pool:
            exports = list(pool.map(partial(exports_of_wheel, client=client), chosen))
        rows += symbol_rows(dict(zip(releases, exports, strict=True)), platform, MEASURED, WHEEL)
    write_table(MATRICES, SYMBOLS_TABLE, rows)


def wheel_of(release: str, platform: str, wheels: Sequence[Link]) -> Link:
    """Return one wheel of the release, which stands for those of the other Pythons."""
    matching = [link for link in wheels if str(link.version) == release and platform in platforms_of(link)]
    if not matching:
        raise SystemExit(f"PyPI lists no torch {release} for {platform}.")
    return max(matching, key=lambda link: (f"-{USUAL_PYTHON}-" in link.filename, link.filename))


def exports_of_wheel(wheel: Link, client: Client) -> frozenset[str]:
    """Return what the wheel's libraries export. Only they are fetched, and only once."""
    kept = cache_dir() / SYMBOLS_TABLE / f"{wheel.filename}.gz"
    if not kept.is_file():
        with zipfile.ZipFile(io.BufferedReader(RemoteFile(client, wheel.url), REQUEST_BYTES)) as archive:
            symbols = torch_exports(archive)
        print(f"{wheel.filename}: {len(symbols)} symbols", flush=True)
        write_atomically(kept, gzip.compress("\n".join(sorted(symbols)).encode()))
    return frozenset(gzip.decompress(kept.read_bytes()).decode().split())


if __name__ == "__main__":
    main()
