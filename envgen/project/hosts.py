"""`hosts/`: the machines that an environment must serve."""

from __future__ import annotations

import json
from pathlib import Path

from msgspec.structs import replace

from envgen.errors import BadInput, EnvgenError
from envgen.host.model import Detection, Gpu, Host
from envgen.host.naming import identify, unknown_gpu_error
from envgen.matrix.loading import load_matrix
from envgen.project.layout import EnvironmentDir
from envgen.text import read_text

_BACKUP_SUFFIXES = ("~", ".bak", ".orig", ".swp")
_FILE_MANAGER_FILES = ("thumbs.db", "desktop.ini")
_PLATFORM_ADVICE = "`envgen detect --host FILE --platform SYSTEM --save NAME` changes that"


def host_files(directory: EnvironmentDir) -> list[Path]:
    """Return the files of the saved hosts, in the same order on every system."""
    paths = sorted(directory.hosts_directory.glob("[!.]*"), key=lambda path: path.name)
    return [path for path in paths if _is_host_file(path)]


def _is_host_file(path: Path) -> bool:
    if path.name.endswith(_BACKUP_SUFFIXES) or path.name.lower() in _FILE_MANAGER_FILES:
        return False
    return path.is_file() and path.stem.lower() != "readme"


def load_hosts(directory: EnvironmentDir) -> dict[str, Detection]:
    """Return the saved hosts by name."""
    hosts: dict[str, Detection] = {}
    for path in host_files(directory):
        name = host_name(path)
        if name in hosts:
            name = path.name
        hosts[name] = load_host(path)
    return hosts


def host_name(path: Path) -> str:
    """Return the file's name without its extension. A suffix that is no word, as in `node.01`, stays."""
    return path.stem if path.suffix[1:].isalpha() else path.name


def load_host(path: Path) -> Detection:
    """Read one saved host. Raise BadInput unless the capability of each of its GPUs is known."""
    from envgen.host.described import parse_host

    matrix = load_matrix()
    try:
        # Never this machine's system, or one file would mean different hosts to different people.
        detection = parse_host(read_text(path), str(path), matrix, None, "linux", platform_advice=_PLATFORM_ADVICE)
        host = identify(detection.host, matrix)
        if doubt := unknown_gpu_error(host, matrix):
            raise BadInput(f"{path}: {doubt.message}", "Save that machine with `envgen detect --save NAME`.")
    except EnvgenError as error:
        # A report of a broken driver is a bad file here, not a fault of this machine.
        raise BadInput(error.message, f"{error.remedy} Or remove the file from hosts/.") from error
    return Detection(host, detection.warnings)


def host_json(host: Host) -> str:
    """Return the host as the JSON to save. It has no host name, user name or GPU UUID."""
    if host.gpus:
        host = replace(host, gpus=tuple(map(_without_uuid, host.gpus)))
    return json.dumps(host.to_json(), indent=2) + "\n"


def _without_uuid(gpu: Gpu) -> Gpu:
    if not gpu.name:
        return gpu
    return replace(gpu, name=gpu.name.partition(" (UUID")[0])
