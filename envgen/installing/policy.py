"""How a run installs and verifies."""

from __future__ import annotations

from msgspec import Struct

from envgen.backends.protocol import Bundled
from envgen.errors import BadInput
from envgen.session.machine_query import StrPath


class CheckPolicy(Struct, frozen=True, kw_only=True):
    """What verification must show, beyond its own checks."""

    require_gpu: bool = False
    #: A shell command that must succeed in the environment.
    smoke: str | None = None
    #: Run torch.compile too, which is slow.
    compiles: bool = False

    def __post_init__(self) -> None:
        # An unset shell variable must not turn the check off unseen.
        if self.smoke is not None and (not self.smoke.strip() or "\0" in self.smoke):
            remedy = "Write it like: --smoke 'python train.py --steps 1'"
            raise BadInput("--smoke has no command that can be run.", remedy)


class InstallPolicy(Struct, frozen=True, kw_only=True):
    prefix: StrPath | None = None
    checks: CheckPolicy = CheckPolicy()
    #: Take over another project's environment.
    replace: bool = False
    #: Keep an environment that fails verification.
    keep: bool = False
    #: Leave out what only the dependency groups need. None keeps to what the environment has, with `as_before`.
    no_dev: bool | None = None
    #: Register a Jupyter kernel.
    kernel: bool = False
    #: Go ahead under a running job.
    force: bool = False
    #: Build the environment anew, even if it matches its lock.
    rebuild: bool = False
    #: Write nothing in the project.
    read_only: bool = False
    #: An environment that exists stays one for the machines and the accelerator that it was made for.
    as_before: bool = False
    #: The user has named the lock, so later runs keep to its accelerator.
    names_lock: bool = False
    #: What a bundle has put into the cache, if the lock comes from one.
    bundled: Bundled | None = None
