"""Writing the stand-alone verification script for a build, and running envgen's own copy of it."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from envgen.host.model import Host
from envgen.matrix.builds import CPU, cuda_of
from envgen.matrix.tables import load_matrix
from envgen.progress import Progress
from envgen.project.builds import Record
from envgen.resolve.conda_specs import spec_name
from envgen.resolve.explain import Target
from envgen.templating import fill
from envgen.verification.report import Check, Verification


def script_for(target: Target, toolkit: bool = False) -> str:
    names = [spec_name(package).removesuffix("-cpu") for package in target.packages]
    planned = {
        "torch": target.torch,
        "accelerator": target.accelerator,
        "cuda": cuda_of(target.accelerator),
        "toolkit": toolkit,
        "companions": [name for name in load_matrix().companion_names if name in names],
    }
    # With its single quotes escaped, no value can end the literal that holds the JSON.
    return fill("verify.py", planned=json.dumps(planned).replace("'", r"\u0027"))


def run_script(
    python: Path, variables: Mapping[str, str], record: Record, machine: Host | None, progress: Progress
) -> Verification:
    """`machine` is what the driver shows here; None keeps the checks on the CPU."""
    gpus = (machine.gpus or ()) if machine else ()
    options = ["--driver-gpus", str(1 if any(gpu.mig for gpu in gpus) else len(gpus))]
    if machine is None or record.target.accelerator == CPU:
        options.append("--cpu-only")
    with TemporaryDirectory() as scratch:
        script = Path(scratch, "verify.py")
        script.write_text(script_for(record.target, record.toolkit), encoding="ascii")
        try:
            # -I keeps a `torch` folder in the working directory or on PYTHONPATH out of it.
            child = subprocess.Popen(
                [str(python), "-I", str(script), "--json", *options],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=variables,
                cwd=scratch,
            )
        except OSError as error:
            return _did_not_start(f"{python}: {error.strerror}")
        line = b""
        with child:
            try:
                for line in child.stdout or ():
                    if line.startswith(b"checking "):
                        progress.working(line.decode(errors="replace").strip().capitalize())
                child.wait()
            finally:
                child.terminate()
    try:
        return msgspec.json.decode(line, type=Verification)
    except msgspec.DecodeError:
        return _did_not_start(line.decode(errors="replace").strip() or f"exit status {child.returncode}")


def _did_not_start(detail: str) -> Verification:
    hint = "The environment's Python is damaged, or the one that it links to is gone. Run `envgen create` again."
    return Verification("failed", (Check("python", None, "failed", detail, hint),))
