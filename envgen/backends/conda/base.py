"""What the conda and conda-pip backends share: the engine, and installing a conda lock."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from envgen.backends import toolkit
from envgen.backends.conda.install import install_packages, run_link_scripts, stage_packages
from envgen.backends.conda.solver import CondaEngine
from envgen.backends.protocol import Context
from envgen.environments import activation, conda, guards
from envgen.inventory import CONDA
from envgen.lockfiles.conda_lock import read_lock
from envgen.matrix.loading import load_matrix
from envgen.project.locks import Lock


class CondaBackendBase(ABC):
    """The part of `Backend` that does not depend on where torch comes from."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._matrix = load_matrix()

    @cached_property
    def _engine(self) -> CondaEngine:
        context = self._context
        return CondaEngine(context.mirrors, context.use_pytorch_index, context.progress, fresh=context.upgrading)

    def stage(self, lock: Lock, staging: Path, prefix: Path) -> None:
        install_packages(self._engine, read_lock(lock), staging, prefix)
        # As in a virtual environment, for a --prefix inside a repository.
        (staging / ".gitignore").write_text("*\n", encoding="ascii")

    def finalize(self, lock: Lock, prefix: Path) -> None:
        run_link_scripts(read_lock(lock), prefix, conda.basic_variables(prefix))
        self._install_wheels(lock, prefix)
        guards.pin_in_conda(prefix, self._pins(lock))
        guards.guard_against_pip(prefix)
        activation.set_in_conda(prefix, guards.UV_VARIABLE, guards.constraints_url(prefix))
        if lock.metadata.toolkit:
            toolkit.set_up(prefix, prefix)

    def stage_changes(self, lock: Lock, keys: Collection[str], staging: Path, prefix: Path) -> bool:
        names = {key.removeprefix(CONDA) for key in keys if key.startswith(CONDA)}
        if not names:
            return True
        if not stage_packages(self._engine, read_lock(lock), names, staging, prefix):
            return False
        if names.intersection(pin.split()[0] for pin in self._pins(lock)):
            guards.pin_in_conda(staging, self._pins(lock))
        return True

    @abstractmethod
    def _install_wheels(self, lock: Lock, prefix: Path) -> None:
        """Add what is not a conda package."""

    @abstractmethod
    def _pins(self, lock: Lock) -> list[str]:
        """Return the specs that keep conda from swapping torch."""

    def is_complete(self, lock: Lock, prefix: Path) -> bool:
        records = (prefix / "conda-meta" / f"{package.stem}.json" for package in read_lock(lock).packages)
        return conda.python(prefix).exists() and all(record.exists() for record in records)

    def close(self) -> None:
        if "_engine" in vars(self):
            self._engine.close()
