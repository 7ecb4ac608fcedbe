"""Locking and installing, behind one protocol. Only this package runs uv and rattler.

Code outside it may use only these:

- `backend_for`, and everything in `protocol`.
- `toolkit.is_requested` and `toolkit.SIDE_LOCK_FILE`: whether a lock has an nvcc, and in which file.
- `wheels.preload`: the import hook, for a change in place.
- `wheels.install.WheelInstaller`, for an environment that envgen did not make, and `wheels.why`.
- `python.python_lock`: conda-forge's Python, for a bundle.
- What the docstrings of `wheels` and `conda` list.
"""

from __future__ import annotations

from envgen.backends.protocol import Backend, Context


def backend_for(name: str, context: Context) -> Backend:
    """Return the backend of this name, importing only that one. The caller must close it."""
    if name == "conda":
        from envgen.backends.conda.backend import CondaBackend

        return CondaBackend(context)
    if name == "conda-pip":
        from envgen.backends.conda_pip import CondaPipBackend

        return CondaPipBackend(context)
    from envgen.backends.pip import PipBackend

    return PipBackend(context)
