"""The session: everything that one run works from."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from envgen.accelerator import AcceleratorKind, parse_accelerator
from envgen.host.model import Detection, Host
from envgen.matrix.tables import Matrix
from envgen.progress import Progress
from envgen.project.layout import EnvironmentDir
from envgen.resolve.constraints import Constraints, for_cpu, for_other_gpu, parse_request
from envgen.resolve.evaluation import is_for_cpu
from envgen.resolve.request import AUTO, Request
from envgen.session.allowed_sources import SourceOverrides
from envgen.session.machine_query import MachineQuery


class Followed(Struct, frozen=True, kw_only=True):
    """The project's own file that a request follows, with this run's changes."""

    file: Path
    #: What envgen.toml is to hold.
    own: Request
    #: The file as it was read, and as it is to be.
    original: bytes
    content: bytes


class Session(Struct, frozen=True, kw_only=True):
    """A frozen value. None of its methods reads the disk, asks the driver or prints."""

    directory: EnvironmentDir
    #: The whole request, with this run's changes.
    request: Request
    #: envgen.toml as it was read. None if there is no file yet.
    saved_request: Request | None
    #: The hosts of hosts/, by name.
    saved_hosts: Mapping[str, Detection]
    #: The matrix, with the builds that the project's locks know of.
    matrix: Matrix
    progress: Progress
    machine_query: MachineQuery = MachineQuery()
    sources: SourceOverrides = SourceOverrides()
    #: This run's `--accelerator`, in lower case. It is empty if none was given.
    given_accelerator: str = ""
    #: The publishers whose builds this run can get. It is empty unless that is known to be only some.
    allowed_sources: tuple[str, ...] = ()
    followed: Followed | None = None
    #: Versions to take where no lock names one, torch's too: those of a uv.lock, or the installed ones.
    preferred: Mapping[str, str] = {}
    #: Whether `--nearest` is given, and has yet to be applied.
    nearest: bool = False

    @property
    def request_to_save(self) -> Request:
        """What envgen.toml is to hold."""
        return self.followed.own if self.followed else self.request

    @property
    def accelerator(self) -> str | None:
        """The accelerator that overrides the request's in this run, if any."""
        if self.given_accelerator == self.request.accelerator == AUTO:
            return None
        return self.given_accelerator or None

    def constraints(self, host: Host) -> Constraints:
        """Return what the request allows on this host, with this run's accelerator."""
        return self.constraints_with(host, self.accelerator)

    def constraints_with(self, host: Host, accelerator: str | None) -> Constraints:
        """Return what the request allows on this host. `accelerator` None stands for the request's own."""
        request = replace(self.request, accelerator=accelerator or self.request.accelerator)
        constraints = parse_request(request, host.platform, self.matrix)
        if is_for_cpu(host, constraints, self.matrix):
            constraints = for_cpu(constraints, self.matrix)
        kind = parse_accelerator(constraints.variant).kind if constraints.variant else host.gpu_kind
        if kind is AcceleratorKind.ROCM or kind is AcceleratorKind.XPU:
            constraints = for_other_gpu(constraints, kind, self.matrix)
        return replace(constraints, allowed_sources=self.allowed_sources)

    def check_request(self) -> Constraints:
        """Raise BadInput for a mistake in the request, before anything slow is done. Any platform shows it."""
        return self.constraints(Host("linux", "x86_64"))
