"""`detect`: this machine, a described one, or a cluster's nodes; and saving them as hosts."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace
from typing_extensions import Unpack

from envgen.environments.transaction import transaction
from envgen.errors import BadInput, LockFailed
from envgen.host.model import Detection, Host
from envgen.host.naming import unknown_gpu_error
from envgen.matrix.loading import load_matrix
from envgen.nodes.model import Survey
from envgen.progress import Progress
from envgen.project.hosts import host_files, host_json, host_name, load_host
from envgen.project.layout import EnvironmentDir, check_name, find_environment_dir
from envgen.session.described_machines import detect_described
from envgen.session.remote_machines import probe_nodes
from envgen.workflows.options import DetectOptions, machine_query, start


def detect(**options: Unpack[DetectOptions]) -> Detection:
    """Read this machine, or the one that is described or reached. Raises DriverBroken rather than report no GPU."""
    progress = start(options, DetectOptions)
    directory = _directory_to_save_in(options)
    query = machine_query(options)
    probed = probe_nodes(query, progress)
    detections = [result.detection for result in probed.results] if probed else detect_described(query)
    if len(detections) > 1 or (probed and probed.unreachable):
        raise BadInput("detect reads one machine at a time.", "Give --host once. In Python, `survey` reads many nodes.")

    (detection,) = detections
    if directory:
        _save(directory, options["save"] or "", [detection.host], progress)
    if error := unknown_gpu_error(detection.host, load_matrix()):
        return replace(detection, warnings=(*detection.warnings, f"{error.message} {error.remedy}"))
    return detection


def survey(**options: Unpack[DetectOptions]) -> Survey:
    """Read the nodes that `via` names, concurrently, and group the like ones. Fails only if none can be read."""
    progress = start(options, DetectOptions)
    directory = _directory_to_save_in(options)
    probed = probe_nodes(machine_query(options), progress)
    if probed is None:
        raise BadInput("A survey needs nodes.", "Name them, as in --via slurm:PARTITION.")

    result = probed.survey
    if directory:
        hosts = [group.host for group in result.machines]
        with_gpus = [host for host in hosts if host.gpus]
        _save(directory, options["save"] or "", with_gpus or hosts, progress)
    return result


def _directory_to_save_in(options: DetectOptions) -> EnvironmentDir | None:
    """Return the environment's directory, if hosts are to be saved.

    It is found before the nodes are probed, because they may keep the user waiting.
    """
    name = options.get("save")
    if name is None:
        return None
    check_name(name, "a host")
    if name.lower().removesuffix(".json") == "readme":
        raise BadInput("A file named README in hosts/ is not read as a host.", "Choose another name.")
    directory = find_environment_dir(options.get("name"), options.get("dir"))
    if directory is None:
        raise BadInput("There is no environment here to save the host in.", "Name one, as in --name pytorch_gpu.")
    return directory


def _save(directory: EnvironmentDir, name: str, hosts: Sequence[Host], progress: Progress) -> None:
    """Write a file into hosts/ for each host: for all of them, or for none."""
    for host in hosts:
        if error := unknown_gpu_error(host, load_matrix()):
            raise error
        if host.gpus is None:
            progress.warn("The saved host names no GPU, so its lock may lack kernels for the card. --gpu names it.")

    hosts_by_name = _name_hosts(name.removesuffix(".json"), hosts)
    with transaction([directory.path], LockFailed) as changes:
        for stem, host in hosts_by_name.items():
            path = directory.hosts_directory / f"{stem}.json"
            _check_name_is_free(directory, path)
            _warn_if_replaced(path, host, progress)
            changes.write(path, host_json(host).encode("ascii"))
    for stem in hosts_by_name:
        path = directory.hosts_directory / f"{stem}.json"
        progress.step("Saved", f"{path}; `envgen lock --name {directory.name}` locks for it")


def _name_hosts(stem: str, hosts: Sequence[Host]) -> dict[str, Host]:
    """Name each host. Several are told apart by their GPU and driver, never by the names of their nodes."""
    if len(hosts) == 1:
        return {stem: hosts[0]}
    named: dict[str, Host] = {}
    for host in hosts:
        gpu_name = str(host.gpus[0]).partition(" (")[0] if host.gpus else "cpu"
        driver_branch = (host.driver or "").partition(".")[0]
        words = re.findall(r"[a-z0-9]+", f"{gpu_name} {driver_branch}".lower())
        name = "-".join([stem, *words])
        if name in named:
            name = f"{name}-{len(named) + 1}"
        named[name] = host
    return named


def _check_name_is_free(directory: EnvironmentDir, path: Path) -> None:
    """Raise BadInput if another file has this host's name, in another case or with another suffix."""
    for other in host_files(directory):
        if other != path and host_name(other).lower() == path.stem.lower():
            raise BadInput(f"{other} already describes a host of that name.", "Remove it, or choose another name.")


def _warn_if_replaced(path: Path, host: Host, progress: Progress) -> None:
    if not path.is_file():
        return
    with suppress(BadInput):
        earlier = load_host(path).host
        if earlier != host:
            progress.warn(f"The host {path.stem} is replaced. It was: {earlier}.")
