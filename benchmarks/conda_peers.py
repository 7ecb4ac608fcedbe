"""A conda lock beside conda-lock, and an install from it beside micromamba. Needs micromamba on the PATH."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from measuring import BIN, WITHOUT_VERIFICATION, medians, run

MICROMAMBA = shutil.which("micromamba") or sys.exit("micromamba is not on the PATH")
CUDA = ["--bare", "--torch", "2.10+cu129", "--python", "3.13", "--gpu", "A100", "--driver", "580"]
CPU = ["--torch", "2.10+cpu", "--python", "3.12"]

with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    os.environ.update(HOME=scratch, MAMBA_ROOT_PREFIX=str(folder / "mamba"), ENVGEN_NO_PYTORCH_INDEX="1")
    (folder / "names.json").write_text("{}")

    def fresh(path: Path) -> Path:
        shutil.rmtree(path, ignore_errors=True)
        return path

    def envgen_locks(name: str = "cuda", flags: list[str] = CUDA) -> float:
        fresh(folder / "environments" / name)
        return run([BIN / "envgen", "lock", "--name", name, "--backend", "conda", *flags], folder)[0]

    def conda_lock_locks() -> float:
        (build,) = folder.glob("environments/cuda/linux-*")
        (build / "conda-lock.yml").unlink()
        options = ["--conda", MICROMAMBA, "--pypi_to_conda_lookup_file", (folder / "names.json").as_uri()]
        return run([BIN / "conda-lock", "lock", *options], build)[0]

    seconds = medians({"envgen lock": envgen_locks, "conda-lock": conda_lock_locks}, rounds=7)
    print(f"ratio {seconds['envgen lock'] / seconds['conda-lock']:.2f}")

    envgen_locks("cpu", CPU)
    (lock,) = folder.glob("environments/cpu/*/conda-lock.yml")
    create = [sys.executable, "-c", WITHOUT_VERIFICATION, "create", "--name", "cpu", "--locked", "--prefix"]
    contenders = {
        "envgen create": lambda: run([*create, fresh(folder / "ours")], folder)[0],
        "micromamba": lambda: run([MICROMAMBA, "create", "-y", "-f", lock, "-p", fresh(folder / "theirs")])[0],
    }
    seconds = medians(contenders, rounds=7)
    print(f"ratio {seconds['envgen create'] / seconds['micromamba']:.2f}")
