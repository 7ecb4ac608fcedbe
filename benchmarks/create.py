"""A warm `envgen create` beside bare uv on the same lock, with real torch. Run it with envgen's Python."""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from measuring import BIN, WITHOUT_VERIFICATION, medians, run

with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    os.environ.update(ENVGEN_DATA_DIR=str(folder / "data"), ENVGEN_NO_PYTORCH_INDEX="1", PIP_CONFIG_FILE=os.devnull)
    run(
        [BIN / "envgen", "lock", "--name", "bench", "--backend", "pip", "--python", "{}.{}".format(*sys.version_info)],
        folder,
    )
    (lock,) = folder.glob("environments/bench/*/requirements.txt")

    def envgen() -> float:
        shutil.rmtree(folder / "data", ignore_errors=True)
        return run([sys.executable, "-c", WITHOUT_VERIFICATION, "create", "--locked"], folder)[0]

    def uv() -> float:
        shutil.rmtree(folder / "venv", ignore_errors=True)
        start = time.perf_counter()
        run([BIN / "uv", "venv", "--python", sys.executable, "venv"], folder)
        run([BIN / "uv", "pip", "sync", "--python", "venv", "--require-hashes", lock], folder)
        return time.perf_counter() - start

    seconds = medians({"envgen": envgen, "uv": uv}, rounds=7)
    print(f"envgen takes {seconds['envgen'] - seconds['uv']:.2f} s more, ratio {seconds['envgen'] / seconds['uv']:.2f}")
