"""Getting together what a lock needs on a machine that can download and build nothing."""

from __future__ import annotations

from pathlib import Path

from msgspec.structs import replace

from envgen.backends.protocol import Context
from envgen.bundles.conda_files import CondaFiles, gather_conda_files
from envgen.bundles.manifest import Manifest
from envgen.bundles.wheel_files import WheelFiles, gather_wheels
from envgen.bundles.writing import Contents, digest_of
from envgen.errors import BadInput
from envgen.lockfiles.requirements import COMPILED_FILE, LOCK_FILE
from envgen.project.layout import REQUEST_FILE
from envgen.project.locks import PLAN_FILE, VERIFY_FILE, Lock, request_hash
from envgen.project.requestfile import updated_request_file
from envgen.sources.file_cache import FileCache
from envgen.sources.tokens import tokens_in
from envgen.system.paths import shipped
from envgen.templating import render_template
from envgen.text import read_text, size_text
from envgen.verification.script import script_for_lock
from envgen.versions import series


def gather(lock: Lock, context: Context, scratch: Path, with_python: bool) -> tuple[Manifest, Contents]:
    """Download or build every file of the lock's bundle, and return the manifest and the files.

    `with_python` adds a Python and micromamba, as every lock of a conda backend needs. `scratch` must last until
    the bundle is written.
    """
    if COMPILED_FILE in lock.files:
        raise BadInput(
            f"A bundle cannot hold the packages of {COMPILED_FILE}, which are compiled in the environment.",
            "Build their wheels on a machine of that kind, and put those into the request in their place.",
        )
    cache = FileCache()
    conda, wheels = _gather_packages(lock, context, cache, scratch, with_python)
    contents = {
        **conda.contents,
        **wheels.contents,
        **_project_files(lock, context, scratch),
        **_installer_files(lock, context.directory.name, with_python),
    }
    manifest = Manifest(
        name=context.directory.name,
        build=lock.path.name,
        platform=lock.metadata.build.platform,
        python=lock.metadata.target.python,
        files={name: _digest(content, cache) for name, content in contents.items()},
        prebuilt=wheels.prebuilt,
        python_packages=conda.python_packages,
    )
    return manifest, contents


def _gather_packages(
    lock: Lock, context: Context, cache: FileCache, scratch: Path, with_python: bool
) -> tuple[CondaFiles, WheelFiles]:
    """Fetch the conda packages and the wheels, again if the cache held a damaged one."""
    progress = context.progress
    while True:
        size = size_text(lock.metadata.download_bytes)
        progress.step("Download", f"up to {size}, less what is in the cache")
        conda = CondaFiles()
        if with_python or lock.metadata.toolkit:
            conda = gather_conda_files(lock, context, cache, scratch, with_python)
        wheels = WheelFiles()
        if LOCK_FILE in lock.files:
            wheels = gather_wheels(lock, context, cache, scratch)

        # Files of the cache were checked as they came, but a link to one may have been written to since.
        progress.working("Checking the files")
        contents = [*conda.contents.values(), *wheels.contents.values()]
        if not cache.discard_damaged([content for content in contents if isinstance(content, Path)]):
            return conda, wheels
        progress.warn("A file in the cache was damaged, and is fetched again.")


def _digest(content: bytes | Path, cache: FileCache) -> str:
    if isinstance(content, Path) and cache.owns(content):
        # The cache keeps each file in a directory that is named by its hash.
        return content.parent.name
    return digest_of(content)


def _project_files(lock: Lock, context: Context, scratch: Path) -> Contents:
    """Return the request and the lock, laid out as in a project."""
    # The request is written anew, since the project's own may name mirrors, or an index with a token.
    indexes = tuple(url for url in context.request.indexes if not tokens_in(url))
    request = replace(context.request, mirrors=(), indexes=indexes, follows=None, extras=(), with_groups=())
    lock = replace(lock, metadata=replace(lock.metadata, request_hash=request_hash(request), local_dependencies={}))

    texts = {}
    for name in lock.metadata.rendered:
        if (lock.path / name).is_file():
            texts[name] = read_text(lock.path / name)
    texts |= lock.files
    texts[PLAN_FILE] = lock.plan_text
    texts[VERIFY_FILE] = script_for_lock(lock.metadata)

    directory = f"environments/{context.directory.name}"
    contents = {f"{directory}/{REQUEST_FILE}": updated_request_file(scratch / REQUEST_FILE, request) or b""}
    for name, text in sorted(texts.items()):
        contents[f"{directory}/{lock.path.name}/{name}"] = text.encode()
    return contents


def _installer_files(lock: Lock, environment_name: str, with_python: bool) -> Contents:
    """Return install.py, the shell script that starts it, and the README."""
    is_windows = lock.metadata.build.os == "windows"
    launcher = "install.bat" if is_windows else "install.sh"
    templates = {launcher: f"{launcher}.j2", "README.txt": "bundle-readme.txt.j2"}

    contents = {"install.py": (shipped("templates") / "install.py").read_bytes()}
    for name, template in templates.items():
        text = render_template(
            template,
            name=environment_name,
            build=lock.metadata.build,
            python=series(lock.metadata.target.python),
            conda=with_python,
            windows=is_windows,
        )
        if is_windows:
            text = text.replace("\n", "\r\n")
        contents[name] = text.encode()
    return contents
