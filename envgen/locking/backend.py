"""Opening the backend of a session's request."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager

from msgspec.structs import replace

from envgen.backends import backend_for
from envgen.backends.protocol import Backend, Context
from envgen.session.session import Session
from envgen.sources.config import pytorch_index_allowed
from envgen.sources.file_cache import using_cache
from envgen.sources.mirrors import named_mirrors


def backend_context(session: Session) -> Context:
    """Return what a backend needs to know of the session."""
    mirrors = named_mirrors(session.sources.mirrors, session.request.mirrors, session.directory.root)
    use_pytorch_index = pytorch_index_allowed(session.sources.no_pytorch_index)
    context = Context(session.directory, session.request, session.progress, tuple(mirrors), use_pytorch_index)
    return replace(context, preferred=session.preferred)


def check_sources(session: Session) -> None:
    """Raise BadInput for a mistyped mirror now, before a run waits for a lock or for a cluster's queue."""
    backend_context(session)


@contextmanager
def open_backend(context: Context) -> Iterator[Backend]:
    """Yield the backend. Its child processes end with the block."""
    with closing(backend_for(context.request.backend, context)) as backend, using_cache():
        yield backend
