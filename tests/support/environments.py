"""Working in an installed environment, as its user would."""

import os
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.running import UV, start, wait_until


@dataclass
class Installed:
    prefix: Path

    @property
    def site(self):
        (site,) = self.prefix.glob("lib/python*/site-packages")
        return site

    @property
    def kept(self):
        """The text of each file that was kept aside, by its path in the environment."""
        runs = (self.prefix.parent / ".envgen" / self.prefix.name).glob("kept/*")
        return {
            file.relative_to(run).as_posix(): file.read_text()
            for run in runs
            for file in run.rglob("*")
            if file.is_file()
        }

    def key(self, path):
        return path.relative_to(self.prefix).as_posix()

    def write(self, path, text="mine"):
        file = self.prefix / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def append(self, path, text="\n# my edit\n"):
        with (self.prefix / path).open("a") as stream:
            stream.write(text)
        return self.prefix / path

    def install_by_hand(self, wheel):
        subprocess.run([UV, "pip", "install", "-q", "--no-deps", "--reinstall", "-p", self.prefix, wheel], check=True)


@contextmanager
def verifying(*arguments, **options):
    """Yield a run of envgen that has put its new environment in place, and hangs in the checks. It is then killed."""
    with tempfile.TemporaryDirectory() as folder:
        hanging = Path(folder, "hanging")
        variables = {**os.environ, "SIMULATED_FAULT": "mm@cpu:hang", "SIMULATED_HANG_SIGNAL": str(hanging)}
        with start(*arguments, env=variables, **options) as child:
            try:
                wait_until(lambda: child.poll() is not None or hanging.exists())
                assert child.poll() is None, child.stderr.read()
                yield child
            finally:
                if child.poll() is None:
                    os.killpg(child.pid, signal.SIGKILL)
