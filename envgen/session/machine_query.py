"""Which machines the user has named."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from msgspec import Struct

from envgen.host.model import Host

if TYPE_CHECKING:
    pass


StrPath = str | os.PathLike[str]


class MachineQuery(Struct, frozen=True, kw_only=True):
    """Which machines a run is about. An empty query means this one."""

    #: Files of host JSON or pasted reports (`-` is standard input), or hosts themselves.
    hosts: tuple[StrPath | Host, ...] = ()
    gpus: tuple[str, ...] = ()
    driver: str | None = None
    platform: str | None = None
    #: Nodes to reach: `slurm`, `slurm:PARTITION` or `ssh:HOST`.
    via: tuple[str, ...] = ()
    #: Options for srun, as one would type them.
    srun: str | None = None

    @property
    def is_described(self) -> bool:
        """Whether a machine is described, rather than read."""
        return bool(self.hosts or self.gpus or self.driver or self.platform)

    @property
    def describing_flags(self) -> tuple[str, ...]:
        """The flags that describe the same machine. A `Host` has none."""
        values = [("--host", str(host)) for host in self.hosts if not isinstance(host, Host)]
        values += [
            *(("--gpu", gpu) for gpu in self.gpus),
            ("--driver", self.driver or ""),
            ("--platform", self.platform or ""),
        ]
        return tuple(word for flag, value in values if value for word in (flag, value))

    @property
    def names_a_machine(self) -> bool:
        return self.is_described or bool(self.via)
