"""`lock`, `add` and `run` beside uv, with warm caches and real torch. Run it with envgen's Python."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from measuring import BIN, medians, run

COMMON = """
    transformers datasets aiohttp pydantic SQLAlchemy scipy av pandas scikit-learn matplotlib pillow tqdm requests
    fastapi uvicorn accelerate peft safetensors sentencepiece tensorboard wandb hydra-core einops timm rich typer
    boto3 pytest lightning h5py
""".split()  # noqa: SIM905
STARTERS = ["torch", "torchvision", "numpy"]
PYTHON = "{}.{}".format(*sys.version_info)
MACHINE = ["--gpu", "RTX 4090", "--driver", "595.45"]
ENVGEN, UV = BIN / "envgen", BIN / "uv"


def locking(folder: Path) -> None:
    (folder / "requirements.in").write_text("\n".join([*STARTERS, *COMMON]))
    peaks: dict[str, list[float]] = {"envgen": [], "uv": []}

    def measure(name: str, command: list[str | Path]) -> float:
        shutil.rmtree(folder / "environments", ignore_errors=True)
        seconds, megabytes = run(command, folder)
        peaks[name].append(megabytes)
        return seconds

    lock = [ENVGEN, "lock", "-n", "bench", "--backend", "pip", "--python", PYTHON, *MACHINE, *COMMON]
    compile_ = [UV, "pip", "compile", "--generate-hashes", "--python-version", PYTHON, "requirements.in"]
    contenders = {"envgen lock": lambda: measure("envgen", lock), "uv pip compile": lambda: measure("uv", compile_)}
    seconds = medians(contenders, rounds=7)
    print(f"ratio {seconds['envgen lock'] / seconds['uv pip compile']:.2f}")
    for name, megabytes in peaks.items():
        print(f"{max(megabytes[1:]):7.0f} MB at most  {name}")


def adding_and_running(folder: Path) -> None:
    """Each tool works in its own copy of one project."""
    project = f'[project]\nname = "bench"\nversion = "0"\nrequires-python = "=={PYTHON}.*"\ndependencies = {STARTERS}\n'
    ours, theirs = folder / "envgen", folder / "uv"
    for directory in (ours, theirs):
        directory.mkdir()
        (directory / "pyproject.toml").write_text(project)
    run([UV, "sync", "--python", sys.executable], theirs)
    run([ENVGEN, "create", *MACHINE], ours)

    def adding(tool: Path, undo: str, directory: Path) -> float:
        seconds, _ = run([tool, "add", "tabulate"], directory)
        run([tool, undo, "tabulate"], directory)
        return seconds

    contenders = {"envgen add": lambda: adding(ENVGEN, "drop", ours), "uv add": lambda: adding(UV, "remove", theirs)}
    seconds = medians(contenders, rounds=7)
    print(f"{seconds['envgen add'] - seconds['uv add']:.2f} s more")

    contenders = {"envgen run true": lambda: run([ENVGEN, "run", "true"], ours)[0], "true": lambda: run(["true"])[0]}
    seconds = medians({**contenders, "uv run true": lambda: run([UV, "run", "true"], theirs)[0]}, rounds=21)
    print(f"{seconds['envgen run true'] - seconds['true']:.3f} s added")


with tempfile.TemporaryDirectory() as scratch:
    os.environ.update(ENVGEN_DATA_DIR=f"{scratch}/data", ENVGEN_NO_PYTORCH_INDEX="1", PIP_CONFIG_FILE=os.devnull)
    os.environ["UV_PYTHON_DOWNLOADS"] = "never"
    locking(Path(scratch))
    adding_and_running(Path(scratch))
