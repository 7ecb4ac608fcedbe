"""Finding the files of one torch build and its companions, and making sure that they are that build."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import unquote

from msgspec import Struct
from packaging.version import Version

from envgen.errors import SourceFailed
from envgen.matrix.builds import PYPI, Build
from envgen.progress import Progress
from envgen.sources.pages import File
from envgen.sources.routing import Place, Router
from envgen.sources.wheels import Interpreter, built_with_cuda, hashed, known_hash


class Search(Struct):
    """What the sources answered. `files` has every package, or the build is lacking."""

    files: dict[str, File] = {}
    #: Where torch itself is.
    place: Place | None = None
    notes: list[str] = []
    cpu_only: bool = False


def find_build(
    router: Router,
    build: Build,
    versions: Mapping[str, str],
    variant_free: Sequence[str],
    interpreter: Interpreter,
    progress: Progress,
) -> Search:
    """A source that fails is passed over, and its error is raised only if no other has the build."""
    search = Search()
    failures: list[SourceFailed] = []

    def offers(name: str, places: Sequence[Place]) -> Iterator[tuple[Place, File]]:
        for place in places:
            try:
                listed = [file for file in router.listed_at(place, build.variant, name) if interpreter.takes(file)]
                exact = [file for file in listed if file.version == Version(versions[name])]
                if name == "torch":
                    exact = _really(build, exact, listed, place, search, router, progress)
            except SourceFailed as error:
                failures.append(error)
                search.notes.append(error.message)
                continue
            yield from ((place, file) for file in _in_variant_first(exact, build.variant)[:1])

    everywhere = list(router.torch_places())
    if build.source == PYPI:
        everywhere = [place for place in everywhere if place.url != router.sources.pytorch_index]
    for place, torch in offers("torch", everywhere):
        files = {"torch": torch}
        for name, version in versions.items():
            # Nothing in an untagged companion's name tells its variant, so it must lie beside torch.
            places = everywhere if "+" in version or name in variant_free else [place]
            if name not in files and (offer := next(offers(name, places), None)):
                files[name] = offer[1]
        if missing := [f"{name} {version}" for name, version in versions.items() if name not in files]:
            search.notes.append(f"{place} has torch {build.label}, but not {', '.join(missing)}.")
            continue
        search.files = {name: hashed(file, router.pages.client, progress) for name, file in files.items()}
        search.place = place
        return search
    if failures:
        raise failures[0]
    return search


def _really(
    build: Build,
    exact: list[File],
    listed: list[File],
    place: Place,
    search: Search,
    router: Router,
    progress: Progress,
) -> list[File]:
    """Those of `exact` that are the build. An untagged wheel is opened, since its name does not say."""
    client = router.pages.client
    same_release = [file for file in listed if file.version.public == build.torch]
    inside = {file: built_with_cuda(file, client, progress) for file in exact if not build.tagged}
    right = [file for file in exact if inside.get(file, build.cuda) == build.cuda]
    if right or not build.cuda:
        return right
    # PyPI's wheels for Windows are all CPU builds, and so are its mirrors'.
    cpu = [file for file in same_release if file.version.local == "cpu" or inside.get(file, "") is None]
    if same_release and (len(cpu) == len(same_release) or (build.os == "windows" and place.url == router.main_index)):
        search.cpu_only = True
        search.notes.append(f"{place} has torch {build.torch} only as a CPU build, so it is not used for torch.")
    elif inside:
        search.notes.append(f"{place} has torch {build.torch} for another CUDA, so it is not used for torch.")
    return []


def find_locked(
    router: Router, variant: str, name: str, version: str, hashes: Sequence[str], interpreter: Interpreter
) -> tuple[Place, File]:
    """Where a locked file is to be had now. A source that lists no hashes is believed by the name."""
    failures: list[SourceFailed] = []
    for place in router.torch_places():
        try:
            listed = router.listed_at(place, variant, name)
        except SourceFailed as error:
            failures.append(error)
            continue
        named = [file for file in listed if file.version == Version(version) and interpreter.takes(file)]
        for file in _in_variant_first(named, variant):
            # An untagged name says too little, so a file at hand is hashed first.
            digest = file.sha256 if file.version.local else known_hash(file)
            if digest is None or digest in hashes:
                return place, file
    if failures:
        raise failures[0]
    raise SourceFailed(
        f"None of the permitted sources has the locked file of {name} {version}.",
        "Name one that has it with --mirror"
        + ("" if router.sources.pytorch_index else ", allow PyTorch's index")
        + ", or lock for these sources with `envgen lock --upgrade`.",
    )


def _in_variant_first(files: Sequence[File], variant: str) -> list[File]:
    """A variant's page also lists the untagged files of the folder above it."""
    return sorted(files, key=lambda file: (f"/{variant}/" not in unquote(file.url), file.filename))
