"""The real machine: its nvidia-smi, its CUDA torch, and envgen as a command."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from msgspec import Struct
from packaging.utils import canonicalize_name

from envgen.host.libraries import with_driver_directories
from envgen.resolve.target import Target
from envgen.system.answers import find_answer
from envgen.verification.script import render_script
from envgen.versions import release_of

CHECKOUT = Path(__file__).parents[2]
TIMEOUT = 200
_SMI_DIRECTORIES = "/usr/local/nvidia/bin:/usr/lib/wsl/lib"
_DESCRIBE_TORCH = """
import importlib.metadata, json, os, sys, torch
print(json.dumps({
    "python": sys.executable,
    "version": str(torch.__version__),
    "cuda": torch.version.cuda,
    "site": os.path.dirname(os.path.dirname(torch.__file__)),
    "packages": [package.metadata["Name"] or "" for package in importlib.metadata.distributions()],
}))
"""


@dataclass
class Machine:
    smi_path: str
    #: An empty working directory, which also takes envgen's data and cache.
    directory: Path
    #: The environment of every child process.
    variables: dict[str, str]

    def run(self, *command, **variables):
        return subprocess.run(
            [str(word) for word in command],
            env={**self.variables, **variables},
            cwd=self.directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIMEOUT,
        )

    def smi(self, *arguments):
        return self.run(self.smi_path, *arguments)

    def query(self, field):
        """Return one field of each GPU, as nvidia-smi gives it; nothing if it does not know the field."""
        ran = self.smi(f"--query-gpu={field}", "--format=csv,noheader,nounits")
        return [line.strip() for line in ran.stdout.splitlines()] if ran.returncode == 0 else []

    def envgen(self, *arguments, **variables):
        """Run a command with --json, and return its exit status and its answer."""
        search_path = os.pathsep.join(filter(None, [str(CHECKOUT), os.environ.get("PYTHONPATH")]))
        ran = self.run(sys.executable, "-m", "envgen", *arguments, "--json", PYTHONPATH=search_path, **variables)
        assert ran.stdout, ran.stderr
        return ran.returncode, json.loads(ran.stdout)

    def verify(self, torch, *flags, toolkit=False, packages=(), **variables):
        """Run the stand-alone verification script, and return its exit status and its report."""
        script = self.directory / "verify.py"
        script.write_text(render_script(torch.target, toolkit, packages, wheels_use_cuda=True))
        ran = self.run(torch.python, script, "--json", "--timeout", TIMEOUT - 20, *flags, **variables)
        assert ran.stdout, ran.stderr
        return ran.returncode, json.loads(ran.stdout)

    @property
    def first_gpu(self):
        """The value of CUDA_VISIBLE_DEVICES that leaves only the first of the GPUs that this job was given."""
        return self.variables.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]

    @contextmanager
    def full_gpu(self, torch, free_mib):
        """Hold all of the first GPU's memory but `free_mib` in another process."""
        command = [torch.python, Path(__file__).with_name("fill_memory.py"), str(free_mib)]
        variables = {**self.variables, "CUDA_VISIBLE_DEVICES": self.first_gpu}
        pipe = subprocess.PIPE
        with subprocess.Popen(command, env=variables, stdin=pipe, stdout=pipe, text=True) as holder:
            try:
                states = (line.strip().removeprefix("@fill ") for line in holder.stdout if line.startswith("@fill "))
                state = next(states, None)
                assert state, "the process that was to fill the GPU ended; see its output"
                if state != "full":
                    pytest.skip(state)
                yield
            finally:
                holder.kill()


class Torch(Struct, frozen=True):
    python: str
    version: str
    cuda: str
    #: The directory that holds the package.
    site: str
    #: The names of everything that is installed beside it.
    packages: list[str]

    def installed(self, pattern):
        """Return the normalised names of the installed packages that match."""
        return sorted(name for name in set(map(canonicalize_name, self.packages)) if re.fullmatch(pattern, name))

    @property
    def target(self):
        accelerator = "cu" + "".join(self.cuda.split(".")[:2])
        companions = [name for name in ("torchvision", "torchaudio") if name in self.packages]
        return Target("linux", "", release_of(self.version), accelerator, "pypi", ("torch", *companions))


def find_machine(directory):
    """Return this machine if nvidia-smi lists a GPU. envgen's own detection is under test, so it does not decide."""
    smi_path = shutil.which("nvidia-smi") or shutil.which("nvidia-smi", path=_SMI_DIRECTORIES)
    if sys.platform != "linux" or smi_path is None:
        return None
    variables = with_driver_directories(os.environ)
    variables["ENVGEN_DATA_DIR"] = str(directory / "data")
    variables["ENVGEN_CACHE_DIR"] = str(directory / "cache")
    variables["ENVGEN_NO_PYTORCH_INDEX"] = "1"
    machine = Machine(smi_path, directory, variables)
    return machine if machine.query("name") else None


def find_torch(machine):
    """Return the CUDA torch of TESTS_TORCH_PYTHON, or else of the first usual interpreter that has one."""
    named = os.environ.get("TESTS_TORCH_PYTHON")
    candidates = [named] if named else [sys.executable, "python3", "python"]
    for python in filter(None, map(shutil.which, candidates)):
        ran = machine.run(Path(python).absolute(), "-c", _DESCRIBE_TORCH)
        if torch := find_answer(ran.stdout, Torch):
            return torch
    pytest.fail(
        f"There is a GPU, but no CUDA torch in {', '.join(candidates)}. Set TESTS_TORCH_PYTHON to a Python with one.",
        pytrace=False,
    )


def statuses(report, device):
    """Return the status of each check that ran on `device`, by name."""
    return {check["name"]: check["status"] for check in report["checks"] if check["device"] == device}


def with_status(report, *wanted):
    return [check for check in report["checks"] if check["status"] in wanted]
