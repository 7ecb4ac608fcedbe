"""conda-forge's nvcc in a directory of a virtual environment. PyPI has no nvcc for CUDA 12."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from envgen.backends.conda.install import install_packages
from envgen.backends.conda.lock_text import conda_lock
from envgen.backends.conda.solver import CondaEngine, Problem, virtual_packages
from envgen.backends.protocol import LockedFiles
from envgen.backends.toolkit import SIDE_LOCK_FILE, conda_specs
from envgen.environments.cuda_home import SIDE_PREFIX
from envgen.lockfiles.conda_lock import locked_packages, read_lock
from envgen.matrix.builds import CONDA_FORGE
from envgen.project.locks import Lock
from envgen.resolve.candidate import Candidate


def lock_toolkit(engine: CondaEngine, candidate: Candidate, earlier: Sequence[Lock]) -> LockedFiles:
    """Return the lock of the nvcc that matches the build's CUDA."""
    build = candidate.build
    locked = locked_packages(earlier, SIDE_LOCK_FILE)
    problem = Problem(
        channels=(engine.require(CONDA_FORGE),),
        platform=build.platform,
        specs=tuple(conda_specs(build, with_compiler=False, with_headers=build.os != "linux")),
        virtual=virtual_packages(candidate.hosts, build),
        preferred={name: package.filename for name, package in locked.items()},
    )
    return conda_lock(candidate, problem, engine.solve(problem), SIDE_LOCK_FILE)


def install_toolkit(engine: CondaEngine, lock: Lock, staging: Path, prefix: Path) -> int:
    """Install the lock's nvcc, and return its share of the lock's download size."""
    toolkit_lock = read_lock(lock, SIDE_LOCK_FILE)
    install_packages(engine, toolkit_lock, staging / SIDE_PREFIX, prefix / SIDE_PREFIX)
    return toolkit_lock.download_bytes
