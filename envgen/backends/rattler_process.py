"""Running rattler in a child process, because it can crash an interpreter that is exiting."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from envgen.backends.uv_process import network_variables
from envgen.errors import InstallFailed, SourceFailed
from envgen.folders import cache_dir
from envgen.progress import Progress
from envgen.sources.config import Network


def run_rattler(job: Mapping[str, object], network: Network, progress: Progress) -> Any:
    outcome = subprocess.run(
        [sys.executable, "-m", "envgen.backends.rattler_child"],
        input=json.dumps({**job, "cache": str(cache_dir() / "conda")}).encode(),
        capture_output=True,
        env={**os.environ, **network_variables(network)},
        cwd=Path(__file__).parents[2],
    )
    if outcome.returncode or not outcome.stdout:
        raise InstallFailed(f"rattler crashed: {outcome.stderr.decode(errors='replace')[-300:]}", "Try again.")
    answer = json.loads(outcome.stdout.splitlines()[-1])
    if "error" in answer:
        raise SourceFailed(answer["error"], "Try again.")
    return answer["result"]
