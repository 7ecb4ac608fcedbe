"""The pip backend: a virtual environment, filled from a hashed requirements.txt."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from envgen.backends.protocol import Context, Lacking, Locked
from envgen.backends.requirements import LOCK_FILE, parse_entries
from envgen.errors import InstallFailed
from envgen.folders import data_dir
from envgen.host.model import Host
from envgen.project.builds import BuildFolder
from envgen.resolve.packages import normalise
from envgen.resolve.plan import Plan
from envgen.resolve.ranking import Choice

if TYPE_CHECKING:
    from envgen.backends.wheel_lock import WheelLocker
    from envgen.sources.routing import Router

WINDOWS = sys.platform == "win32"


class Wheels:
    """The wheel machinery for one run, set up when it is first needed."""

    def __init__(self, context: Context) -> None:
        self._context = context

    @cached_property
    def router(self) -> Router:
        from envgen.backends.uv_process import default_index
        from envgen.sources.config import load_sources
        from envgen.sources.http import Client
        from envgen.sources.pages import Pages
        from envgen.sources.routing import Router

        sources = load_sources(self._context.mirrors, self._context.use_pytorch_index)
        return Router(sources, Pages(Client(sources.network)), default_index)

    @cached_property
    def locker(self) -> WheelLocker:
        from envgen.backends.wheel_lock import WheelLocker

        return WheelLocker(self._context, self.router)

    def close(self) -> None:
        if "locker" in vars(self):
            self.locker.close()


def has_wheels(build: BuildFolder, prefix: Path) -> bool:
    folders = [*prefix.glob("[Ll]ib/site-packages/*.dist-info"), *prefix.glob("lib/python*/site-packages/*.dist-info")]
    installed = {normalise(folder.stem) for folder in folders}
    # Some old wheels' metadata has another local tag than their name, so the release must do.
    installed |= {name.partition("+")[0] for name in installed}
    entries = parse_entries(build.files[LOCK_FILE])
    return all(normalise(f"{entry.name}-{entry.version}") in installed for entry in entries if entry.version)


class PipBackend:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._wheels = Wheels(context)

    def render(self, choice: Choice) -> dict[str, str]:
        from envgen.backends.wheel_request import WheelRequest

        return WheelRequest(self._context).render(choice)

    def lacks(self, choice: Choice) -> Lacking | None:
        return self._wheels.locker.lacks(choice)

    def narrow(self, plan: Plan, earlier: Sequence[BuildFolder]) -> Plan:
        return self._wheels.locker.narrow(plan, earlier)

    def lock(self, choice: Choice, hosts: Sequence[Host], earlier: Sequence[BuildFolder]) -> Locked:
        return self._wheels.locker.lock(choice, hosts, earlier)

    def default_prefix(self) -> Path:
        return data_dir() / "envs" / self._context.project.name

    def prepare(self, build: BuildFolder, staging: Path) -> None:
        """A relocatable environment is built whole beforehand, so the old one is never missing for long."""
        from envgen.backends.fetched_python import provide_python
        from envgen.backends.uv_process import failure, run_uv
        from envgen.backends.wheel_install import WheelInstaller

        router, progress = self._wheels.router, self._context.progress
        network = router.sources.network
        python = provide_python(build.record.target.python, network, progress)
        options = ["--no-project", "--relocatable", "--python", str(python), f"--prompt={self._context.project.name}"]
        made = run_uv(["venv", *options, str(staging)], network)
        if made.status:
            raise failure(made, InstallFailed, "The environment cannot be made", f"Check that {python} runs.")
        installer = WheelInstaller(build, router, progress)
        where = ["--python", str(self.python(staging))]
        installer.install(where, staging)
        installer.install_unhashed(where)

    def finish(self, build: BuildFolder, prefix: Path) -> None:
        """Nothing in a relocatable environment names its place."""

    def is_whole(self, build: BuildFolder, prefix: Path) -> bool:
        return self.python(prefix).exists() and has_wheels(build, prefix)

    def python(self, prefix: Path) -> Path:
        return prefix / "Scripts" / "python.exe" if WINDOWS else prefix / "bin" / "python"

    def variables(self, prefix: Path) -> Mapping[str, str]:
        path = os.pathsep.join([str(self.python(prefix).parent), os.environ.get("PATH", os.defpath)])
        kept = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
        return {**kept, "VIRTUAL_ENV": str(prefix), "PATH": path}

    def activation(self, prefix: Path) -> str:
        script = str(self.python(prefix).with_name("activate"))
        if WINDOWS:
            return f'& "{script}"' if " " in script else script
        ending = ".fish" if os.environ.get("SHELL", "").endswith("fish") else ""
        return f"source {shlex.quote(script + ending)}"

    def close(self) -> None:
        self._wheels.close()
