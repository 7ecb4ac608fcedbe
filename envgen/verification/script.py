"""Writing the stand-alone verification script for a build, and running envgen's own copy of it."""

from __future__ import annotations

import json
import os
import subprocess
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from envgen.accelerator import parse_accelerator
from envgen.host.libraries import DRIVER_DIRECTORIES
from envgen.host.model import Host
from envgen.host.system import AMD, INTEL
from envgen.matrix.loading import load_matrix
from envgen.progress import Progress
from envgen.project.locks import VERIFY_FILE, DirectPackage, LockMetadata
from envgen.resolve.target import Target
from envgen.system.answers import find_answer
from envgen.system.files import scratch_directory
from envgen.system.process import end_processes
from envgen.verification.report import Check, Verification
from envgen.verification.splicing import spliced_script
from envgen.versions import at_least

if TYPE_CHECKING:
    from envgen.nodes.model import Node
    from envgen.nodes.survey import ProbeResult

#: The script prints this, and a check's name, as each check starts.
_PROGRESS_PREFIX = "checking "
_DAMAGED = "The environment's Python is damaged, or the one that it links to is gone. Run `envgen create` again."
_NOT_SHARED = (
    "The node must see the environment, and the Python that it links to, at the same paths as this machine. "
    "Set ENVGEN_DATA_DIR and --prefix to a shared file system, and run `envgen create` with the same --via."
)


def render_script(
    target: Target,
    toolkit: bool = False,
    direct: Sequence[DirectPackage] = (),
    on_cpu: Sequence[str] = (),
    wheels_use_cuda: bool = False,
    imports: Sequence[str] = (),
) -> str:
    """Return the text of a verification script that needs no other file.

    With `wheels_use_cuda`, the requested wheels were locked for the GPU, and must use it. `LockMetadata` has the rest.
    """
    plan = {
        "target": {"packages": target.packages},
        "toolkit": toolkit,
        "direct": msgspec.to_builtins(direct),
        "on_cpu": on_cpu,
        "imports": imports,
        "uses_cuda": wheels_use_cuda,
    }
    return _script(target, plan)


def script_for_lock(metadata: LockMetadata) -> str:
    return render_script(
        metadata.target, metadata.toolkit, metadata.direct, metadata.on_cpu, metadata.uses_cuda, metadata.imports
    )


def script_beside_plan(target: Target) -> str:
    """Return the text of a lock's verify.py. It reads the packages from plan.json, and so does not change with them."""
    return _script(target, None)


def _script(target: Target, plan: Mapping[str, object] | None) -> str:
    cuda = parse_accelerator(target.accelerator).cuda_version
    planned = {
        "torch": target.torch,
        "accelerator": target.accelerator,
        "cuda": cuda,
        "plan": plan,
        "known_companions": list(load_matrix().companion_names),
        "engines": {row.package: row.engine for row in load_matrix().engines},
        "newer_capabilities": _newer_capabilities(cuda),
        "built_in_targets": _built_in_targets(target),
        "driver_directories": DRIVER_DIRECTORIES,
    }
    # With its single quotes escaped, no value can end the literal that holds the JSON.
    literal = json.dumps(planned).replace("'", r"\u0027")
    return spliced_script().replace("{{ planned }}", literal)


def _built_in_targets(target: Target) -> list[str]:
    cards = load_matrix().amd_cards if parse_accelerator(target.accelerator).is_rocm else []
    return sorted({card.gfx for card in cards if card.is_built_in})


def _newer_capabilities(cuda: str | None) -> list[str]:
    """Return the capabilities of the GPUs that came after this CUDA.

    For those, a plan warns of run-time compilation.
    """
    if cuda is None:
        return []
    capabilities = []
    for capability, architecture in load_matrix().architectures.items():
        if not at_least(cuda, architecture.first_cuda):
            capabilities.append(capability)
    return capabilities


def run_script(
    python: Path,
    variables: Mapping[str, str],
    metadata: LockMetadata,
    machine: Host | None,
    progress: Progress,
    smoke: str | None = None,
    isolated: bool = True,
    compiles: bool = False,
    only: Collection[str] | None = None,
) -> Verification:
    """Run the script on this machine, with the environment's Python, and return its report.

    `machine` is what the driver shows here. None keeps the checks on the CPU.
    With `compiles`, torch.compile is run too, which is slow. `only` names the packages that have changed.
    """
    command = _command(python, metadata, smoke, compiles, cpu_only=machine is None, isolated=isolated)
    command += ["--driver-gpus", str(_expected_gpu_count(machine, metadata))]
    if only is not None:
        command.append(f"--only={json.dumps(sorted(only))}")
    output = _ScriptOutput(progress)
    with scratch_directory() as scratch:
        (scratch / VERIFY_FILE).write_text(script_for_lock(metadata), encoding="ascii")
        try:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=variables,
                cwd=scratch,
            )
        except OSError as error:
            output.read(f"{python}: {error.strerror}")
            return output.report(_DAMAGED)
        with child:
            try:
                for line in child.stdout or ():
                    output.read(line.decode(errors="replace"))
                child.wait()
            finally:
                end_processes(child)
    return output.report(_DAMAGED, f"exit status {child.returncode}")


def run_script_on_node(
    node: Node,
    python: Path,
    variables: Mapping[str, str],
    metadata: LockMetadata,
    progress: Progress,
    smoke: str | None = None,
    compiles: bool = False,
) -> tuple[Verification, ProbeResult]:
    """Run the script on a node, and return its report and what the node is.

    The node is probed in the same job, since a scheduler may choose another one each time.
    """
    from envgen.nodes.probe import RemoteJob, run_probe
    from envgen.nodes.survey import interpret_facts

    command = tuple(_command(python, metadata, smoke, compiles))
    changes = _activation_changes(variables)
    job = RemoteJob(script_for_lock(metadata), command, changes, ("PYTHONHOME",), _expected_gpu_ids(metadata))
    output = _ScriptOutput(progress)
    probe_result = interpret_facts(node, run_probe(node, progress, work=job, on_line=output.read))
    return output.report(_NOT_SHARED), probe_result


def _expected_gpu_count(machine: Host | None, metadata: LockMetadata) -> int:
    if machine is None or not machine.gpus or machine.gpu_kind is not metadata.build.accelerator.kind:
        return 0
    # A process sees only one partition of a MIG card.
    if any(gpu.mig for gpu in machine.gpus):
        return 1
    return len(machine.gpus)


def _expected_gpu_ids(metadata: LockMetadata) -> tuple[tuple[str, str], ...]:
    """Return the PCI ids of the chips of AMD's or Intel's that the lock was made for."""
    matrix, kind = load_matrix(), metadata.build.accelerator.kind
    chips = {gpu.chip for host in metadata.hosts for gpu in host.gpus_for(kind)}
    models = [(AMD, card.pci_ids) for card in matrix.amd_cards if card.gfx in chips]
    models += [(INTEL, card.pci_ids) for card in matrix.intel_cards if card.chip in chips]
    return tuple((vendor, device) for vendor, devices in models for device in devices.split())


def _activation_changes(variables: Mapping[str, str]) -> dict[str, tuple[str, bool]]:
    """Return each value that activation adds, and whether it goes before the node's own value.

    Nothing else is sent: the rest may hold secrets, and the job has its own CUDA_VISIBLE_DEVICES.
    """
    changes = {}
    for name, value in variables.items():
        inherited = os.environ.get(name)
        if value == inherited:
            continue
        added = value.removesuffix(f"{os.pathsep}{inherited}") if inherited else value
        changes[name] = (added, name.endswith("PATH"))
    return changes


def _command(
    python: Path,
    metadata: LockMetadata,
    smoke: str | None,
    compiles: bool,
    cpu_only: bool = False,
    isolated: bool = True,
) -> list[str]:
    command = [str(python)]
    if isolated:
        # This keeps out a `torch` directory in the working directory or on PYTHONPATH.
        command.append("-I")
    command += [VERIFY_FILE, "--json"]
    if compiles:
        command.append("--compile")
    if smoke:
        command += [f"--smoke={smoke}", f"--smoke-in={Path.cwd()}"]
    is_cpu_build = parse_accelerator(metadata.target.accelerator).is_cpu
    # On Apple silicon, the CPU build is also the one for the GPU.
    if cpu_only or (is_cpu_build and metadata.target.platform != "macos-arm64"):
        command.append("--cpu-only")
    return command


class _ScriptOutput:
    """Reads what the script prints: each check's name as it starts, and then the report.

    Preloaded libraries print too.
    """

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._report: Verification | None = None
        self._last_lines: deque[str] = deque(maxlen=3)

    def read(self, line: str) -> None:
        self._report = find_answer(line, Verification) or self._report
        if line.startswith(_PROGRESS_PREFIX):
            self._progress.working(f"Checking {line.removeprefix(_PROGRESS_PREFIX).rstrip()}")
        elif line.strip():
            self._last_lines.append(line.strip())

    def report(self, hint: str, if_silent: str = "it printed nothing") -> Verification:
        """Return the script's report. Without one, return a failure that has this hint."""
        if self._report:
            return self._report
        detail = " | ".join(self._last_lines) or if_silent
        return Verification("failed", (Check("python", None, "failed", detail, hint),))
