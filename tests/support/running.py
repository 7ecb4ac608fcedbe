"""Running the command line, and looking at what it leaves."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass

ENVGEN = [sys.executable, "-m", "envgen"]
PASCAL = ("--gpu", "GTX 1080 Ti", "--driver", "580.65")
ADA = ("--gpu", "RTX 4090", "--driver", "595.45")


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def target(self):
        assert self.status == 0, self.text
        return self.json.get("target") or self.json["targets"][0]

    @property
    def build(self):
        return f"{self.target['torch']}+{self.target['accelerator']}"

    def failed(self, status, *phrases):
        assert self.status == status, self.text
        for phrase in phrases:
            assert phrase in self.err, self.text
        return self


def snapshot(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def start(*arguments, **options):
    """In a process group of its own, so that a test can end all that it started."""
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [*ENVGEN, *arguments], stdout=pipe, stderr=pipe, text=True, start_new_session=True, **options
    )


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
