"""The only code that calls rattler. It reads a job as JSON, and prints the result as JSON."""

from __future__ import annotations

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

import rattler


async def _python(job: dict[str, Any]) -> None:
    cache = Path(job["cache"])
    records = await rattler.solve(
        ["conda-forge"],
        [rattler.MatchSpec(job["spec"])],
        gateway=rattler.Gateway(cache / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, job["prefix"], cache_dir=cache / "pkgs", show_progress=False)


def main() -> None:
    answer: dict[str, object]
    try:
        answer = {"result": asyncio.run(_python(json.load(sys.stdin)))}
    except Exception as error:
        answer = {"error": str(error)}
    sys.stdout.write(json.dumps(answer) + "\n")
    sys.stdout.flush()
    # A normal exit races with rattler's threads, and crashes about one run in ten.
    os._exit(0)


if __name__ == "__main__":
    main()
