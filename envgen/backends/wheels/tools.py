"""The wheel machinery for one run, each part set up when it is first needed."""

from __future__ import annotations

import platform
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from envgen.backends.protocol import Context
from envgen.errors import EnvgenError
from envgen.inventory import distributions
from envgen.lockfiles.requirements import COMPILED_FILE, all_entries
from envgen.matrix.loading import load_matrix
from envgen.project.layout import followed_file
from envgen.project.locks import Lock
from envgen.resolve.extensions import has_prebuilt_wheels
from envgen.resolve.packages import normalise
from envgen.versions import series

if TYPE_CHECKING:
    from envgen.backends.conda.solver import CondaEngine
    from envgen.backends.wheels.install import WheelInstaller
    from envgen.backends.wheels.lock import WheelLocker
    from envgen.sources.index_selector import IndexSelector
    from envgen.sources.tags import TargetPython


def wheel_selector(context: Context) -> IndexSelector:
    """Return the selector of the wheel sources that this run may use."""
    from envgen.backends.wheels.uv import default_index
    from envgen.sources.config import load_sources
    from envgen.sources.downloads import Downloads
    from envgen.sources.http import Client
    from envgen.sources.index_selector import IndexSelector

    request = context.request
    sources = load_sources(context.mirrors, context.use_pytorch_index, _indexes_with_logins(context))
    limited = {url.rstrip("/"): tuple(map(normalise, names)) for url, names in request.index_packages.items()}
    sources = replace(sources, index_packages=limited)
    return IndexSelector(sources, Downloads(Client(sources.network), context.progress), default_index)


def _indexes_with_logins(context: Context) -> list[str]:
    """Return the request's indexes. One that the followed project names gets the login of uv's variables."""
    from envgen.sources.addresses import strip_credentials
    from envgen.sources.uvconfig import indexes_with_logins

    file = followed_file(context.request, context.directory)
    with_logins = {strip_credentials(url): url for url in indexes_with_logins(file)} if file else {}
    return [with_logins.get(url, url) for url in context.request.indexes]


class Wheels:
    """The locker, the installer and the sources of one run. Each is imported only when it is used."""

    def __init__(self, context: Context, engine: Callable[[], CondaEngine]) -> None:
        self._context = context
        self._engine = engine

    @cached_property
    def selector(self) -> IndexSelector:
        return wheel_selector(self._context)

    @cached_property
    def locker(self) -> WheelLocker:
        from envgen.backends.wheels.lock import WheelLocker

        return WheelLocker(self._context, self.selector, self._target_python)

    def _target_python(self, target: TargetPython) -> Path | None:
        """Return the target's Python, for an old sdist whose setup.py does not run on envgen's own."""
        from envgen.backends.python import provide_python
        from envgen.host.system import this_system

        is_own_python = series(target.python) == series(platform.python_version())
        if target.platform == this_system().platform and not is_own_python:
            with suppress(EnvgenError):
                return provide_python(target.python, self._engine, self._context)
        return None

    def installer(self, lock: Lock, only: Collection[str] | None = None) -> WheelInstaller:
        from envgen.backends.wheels.install import WheelInstaller

        return WheelInstaller(lock, self.selector, self._context, only)

    def fetch_to_compile(self, lock: Lock) -> None:
        """Download the sources of the packages that `compile` will build."""
        if COMPILED_FILE in lock.files:
            from envgen.backends.wheels.compile import sources_to_compile

            sources_to_compile(lock, self.selector)

    def compile(self, lock: Lock, python: Path, activated: Callable[[], Mapping[str, str]]) -> None:
        """Compile the lock's torch extensions, with the variables of the activated environment."""
        if COMPILED_FILE in lock.files:
            from envgen.backends.wheels.compile import compile_packages

            compile_packages(lock, self.selector, python, activated())

    def close(self) -> None:
        if "locker" in vars(self):
            self.locker.close()


def has_wheels(lock: Lock, prefix: Path) -> bool:
    """Return whether the environment has every hashed package of the lock, at its version."""
    # Some old wheels' metadata has a local tag that their name lacks, or the reverse.
    # The tag of another variant is kept, since it means that the package was swapped.
    own_tag = normalise(f"+{lock.metadata.build.variant}")

    def key(name: str, version: str | None) -> str:
        if has_prebuilt_wheels(normalise(name), load_matrix()):
            # The metadata of a prebuilt extension may lack the local version that its file's name has.
            version = (version or "").partition("+")[0]
        return normalise(f"{name}-{version}").removesuffix(own_tag)

    installed = {key(package.name, package.version) for package in distributions(prefix)}
    entries = [entry for entry in all_entries(lock.files) if entry.hashes and entry.name and entry.release]
    return all(key(entry.name, entry.release) in installed for entry in entries)
