"""The kinds of environment, behind one protocol. Only this package knows uv and rattler."""

from __future__ import annotations

from envgen.backends.protocol import Backend, Context


def backend_for(name: str, context: Context) -> Backend:
    from envgen.backends.pip import PipBackend

    return {"pip": PipBackend}[name](context)
