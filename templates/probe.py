"""Runs on a cluster's node, which has neither envgen nor a network: any Python from 3.6 on is fed it with its job.

It only gathers. What the driver's answers mean is decided where envgen runs, by the code that reads that machine's own.
"""

import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

Job = Dict[str, Any]


def send(job: Job, message: Dict[str, Any]) -> None:
    """Print a message for envgen, in marked lines, of which the last is empty.

    They are marked because login scripts and job prologues print too, and short because srun cuts long lines.
    """
    text = json.dumps(message)
    parts = [text[start : start + 500] for start in range(0, len(text), 500)]
    lines = ["\n" + job["mark"] + part + "|" for part in [*parts, ""]]
    print("".join(lines), flush=True)


def run(command: List[str], timeout: float, stdin: str = "") -> Tuple[str, Optional[int]]:
    """Return a command's output and exit status. The status is None if it hangs."""
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    try:
        output, _ = child.communicate(stdin.encode(), timeout)
        return output.decode("utf-8", "replace"), child.returncode
    except subprocess.TimeoutExpired:
        return "", None
    finally:
        child.kill()


def has_card() -> bool:
    """Return whether the PCI bus has a display controller of NVIDIA's, with or without a driver."""
    for device in Path("/sys/bus/pci/devices").glob("*"):
        is_nvidia = (device / "vendor").read_text().strip() == "0x10de"
        if is_nvidia and (device / "class").read_text().startswith("0x03"):
            return True
    return False


def read_bus() -> Dict[str, Any]:
    """Return the ids of the PCI bus's GPUs, and the nodes of AMD's driver. Another job's cannot be read."""
    pci = []
    for device in Path("/sys/bus/pci/devices").glob("*"):
        if (device / "class").read_text().startswith(("0x03", "0x12")):
            pci.append([(device / name).read_text().strip()[2:] for name in ("vendor", "device")])
    nodes: List[Optional[str]] = []
    for node in sorted(Path("/sys/class/kfd/kfd/topology/nodes").glob("*")):
        nodes.append(None)
        with suppress(OSError):
            nodes[-1] = (node / "properties").read_text()
    return {"pci": pci, "kfd": nodes}


def read_or_empty(path: str) -> str:
    try:
        return Path(path).read_text("ascii", "replace")
    except OSError:
        return ""


def listed_gpus(output: str) -> Optional[List[Dict[str, Any]]]:
    """Return the usable GPUs in NVML's answer, or None without an answer. The library may print around it."""
    for start in re.finditer(r'\{"driver":', output):
        with suppress(ValueError, LookupError):
            answer, _ = json.JSONDecoder().raw_decode(output, start.start())
            return [gpu for gpu in answer["gpus"] if gpu.get("name") or gpu.get("capability")]
    return None


def gather(job: Job) -> Dict[str, Any]:
    """Return the raw facts about this machine and its driver."""
    timeout = job["patience"]
    nvml_output, nvml_status = run([sys.executable, "-I", "-", *job["nvml_fallbacks"]], timeout, job["nvml"])
    smi_answers = []
    # nvidia-smi is asked if NVML gave no answer, unless NVML hung: it would hang too.
    if nvml_status is not None and listed_gpus(nvml_output) is None:
        smi = shutil.which("nvidia-smi")
        if smi:
            smi_answers = [run([smi, *query], timeout) for query in job["smi"]]
    facts: Dict[str, Any] = {
        "name": os.environ.get("SLURMD_NODENAME") or platform.node().partition(".")[0],
        "platform": sys.platform + "-" + platform.machine(),
        "kernel": platform.release(),
        "nvml": (nvml_output, nvml_status),
        "smi": smi_answers,
        "board": [read_or_empty(path) for path in job["board_files"]],
        "seen": [path for path in job["paths"] if os.access(path, os.F_OK)],
    }
    with suppress(OSError):
        facts["card"] = has_card()
        facts["bus"] = read_bus()
    if sys.platform != "win32":
        with suppress(OSError, ValueError):
            facts["libc"] = os.confstr("CS_GNU_LIBC_VERSION")
    return facts


def activated_variables(work: Dict[str, Any]) -> Dict[str, str]:
    """Return this job's environment variables, with the changes that activation makes."""
    variables = dict(os.environ)
    for name, (value, is_prepended) in work["variables"].items():
        if is_prepended and variables.get(name):
            variables[name] = value + os.pathsep + variables[name]
        else:
            variables[name] = value
    for name in work["unset"]:
        variables.pop(name, None)
    return variables


def verify(job: Job, facts: Dict[str, Any]) -> None:
    """Run the verification script, and send each line that it prints."""
    work = job["verify"]
    variables = activated_variables(work)
    command = list(work["command"])
    gpus = listed_gpus(facts["nvml"][0])
    if work["gpu_ids"] and not gpus and "bus" in facts:
        on_bus = sum(ids in work["gpu_ids"] for ids in facts["bus"]["pci"])
        of_other_jobs = facts["bus"]["kfd"].count(None)
        command += ["--driver-gpus", str(max(on_bus - of_other_jobs, 0))]
    elif gpus is not None:
        # A process sees only one partition of a MIG card.
        count = 1 if any(gpu.get("mig") for gpu in gpus) else len(gpus)
        command += ["--driver-gpus", str(count)]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "verify.py").write_text(work["script"])
        try:
            child = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=variables, cwd=scratch
            )
        except OSError as error:
            send(job, {"line": f"{command[0]}: {error.strerror}"})
            return
        try:
            for line in child.stdout or ():
                send(job, {"line": line.decode("utf-8", "replace")})
        finally:
            child.terminate()


def main(job: Job) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    facts = gather(job)
    send(job, {"facts": facts})
    if job["verify"]:
        verify(job, facts)
    send(job, {"finished": True})
