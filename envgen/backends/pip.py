"""The pip backend: a virtual environment, filled from a hashed requirements.txt."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from envgen.backends import toolkit
from envgen.backends.protocol import Constrained, Context, Fit, LockedFiles, Unavailable
from envgen.backends.wheels.tools import Wheels, has_wheels
from envgen.environments import activation, guards, venv
from envgen.environments.cuda_home import SIDE_PREFIX
from envgen.errors import InstallFailed
from envgen.project.locks import Lock
from envgen.resolve.candidate import Candidate
from envgen.resolve.plan import Plan

if TYPE_CHECKING:
    from envgen.backends.conda.solver import CondaEngine
    from envgen.sources.index_selector import IndexSelector


class PipBackend:
    """Implements `Backend` with wheels alone."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._wheels = Wheels(context, lambda: self._engine)

    def render(self, candidate: Candidate) -> dict[str, str]:
        from envgen.backends.wheels.request import WheelRequest

        return WheelRequest(self._context).render(candidate)

    def wheel_sources(self) -> IndexSelector:
        return self._wheels.selector

    def why_unavailable(self, candidate: Candidate) -> Unavailable | None:
        return self._wheels.locker.search.why_unavailable(candidate)

    def settle(self, candidate: Candidate) -> Candidate:
        return self._wheels.locker.search.settle(candidate)

    def fit_pins(self, plan: Plan, pythons: Sequence[str]) -> Fit:
        fit, _ = self._wheels.locker.fitter.fit_pins(plan, pythons, self._context.provided)
        return fit

    def constrain(self, plan: Plan, earlier: Sequence[Lock]) -> Constrained:
        return self._wheels.locker.fitter.constrain(plan, earlier, self._context.provided)

    @cached_property
    def _engine(self) -> CondaEngine:
        """The conda engine, for a Python that the machine lacks, and for nvcc."""
        from envgen.backends.conda.solver import CondaEngine

        return CondaEngine(
            self._context.mirrors,
            use_pytorch_channel=False,
            progress=self._context.progress,
            pip_network=self._wheels.selector.sources.network,
        )

    def lock(
        self, candidate: Candidate, chosen: Mapping[str, str], earlier: Sequence[Lock], like: Sequence[Lock]
    ) -> LockedFiles:
        locked = self._wheels.locker.lock(candidate, chosen, earlier, like, self._context.provided)
        if toolkit.is_requested(self._context.request, candidate):
            from envgen.backends.side_toolkit import lock_toolkit

            return locked.joined(lock_toolkit(self._engine, candidate, [*earlier, *like]))
        return locked

    def stage(self, lock: Lock, staging: Path, prefix: Path) -> None:
        """Build the whole environment, relocatable, so that the old one is never missing for long."""
        self._wheels.fetch_to_compile(lock)
        self._make_venv(lock.metadata.target.python, staging)
        size = lock.metadata.download_bytes
        if lock.metadata.toolkit:
            from envgen.backends.side_toolkit import install_toolkit

            size -= install_toolkit(self._engine, lock, staging, prefix)
        self._wheels.installer(lock).install(venv.python(staging), staging, size)

    def _make_venv(self, python_version: str, directory: Path) -> None:
        from envgen.backends.python import provide_python
        from envgen.backends.wheels.uv import run_uv, uv_error

        python = provide_python(python_version, lambda: self._engine, self._context)
        arguments = ["venv", "--no-project", "--relocatable", "--python", str(python)]
        arguments += [f"--prompt={self._context.directory.name}", str(directory)]
        outcome = run_uv(arguments, self._wheels.selector.sources.network)
        if outcome.status:
            remedy = f"Check that {python} runs."
            raise uv_error(outcome, InstallFailed, "The environment cannot be made", remedy)

    def finalize(self, lock: Lock, prefix: Path) -> None:
        guards.guard_against_pip(prefix)
        activation.set_in_venv(prefix, guards.UV_VARIABLE, guards.constraints_url(prefix))
        if lock.metadata.toolkit:
            toolkit.set_up(prefix, prefix / SIDE_PREFIX)
        self._wheels.compile(lock, venv.python(prefix), lambda: venv.environ(prefix))

    def stage_changes(self, lock: Lock, keys: Collection[str], staging: Path, prefix: Path) -> bool:
        self._wheels.installer(lock, keys).stage(venv.python(prefix), staging, lock.metadata.download_bytes)
        return True

    def is_complete(self, lock: Lock, prefix: Path) -> bool:
        return venv.python(prefix).exists() and has_wheels(lock, prefix)

    def close(self) -> None:
        self._wheels.close()
        if "_engine" in vars(self):
            self._engine.close()
