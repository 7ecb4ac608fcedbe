"""A reason why a build cannot be used, and the codes of the causes that lie in the GPU."""

from __future__ import annotations

from msgspec import Struct

GPU_TOO_OLD = "gpu-too-old"
GPU_TOO_NEW = "gpu-too-new"
GPU_UNSUPPORTED = "gpu-unsupported"


class Violation(Struct, frozen=True):
    """One reason why a build cannot run on a machine, or does not satisfy a request."""

    cause: str
    #: Continues a sentence whose subject is the build.
    text: str
    #: The companion that lacks kernels, where torch itself has them.
    companion: str | None = None
