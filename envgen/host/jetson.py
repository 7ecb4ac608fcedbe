"""A Jetson board. Its driver is a part of JetPack, which thus decides the CUDA level."""

from __future__ import annotations

import re
from collections.abc import Sequence

from msgspec.structs import replace

from envgen.host import system
from envgen.host.model import Gpu, Host
from envgen.matrix.tables import Matrix
from envgen.text import read_or_empty
from envgen.versions import at_least

BOARD_FILES = ("proc/device-tree/compatible", "proc/device-tree/model", "etc/nv_tegra_release")
#: By the chip's name in the device tree, the compute capability.
_CHIPS = {"tegra210": "5.3", "tegra186": "6.2", "tegra194": "7.2", "tegra234": "8.7", "tegra264": "11.0"}
_RELEASE = re.compile(r"R(\d\d) \(release\), REVISION: (\d{1,2})")


def read_board_files() -> list[str]:
    return [read_or_empty(system.ROOT / name) for name in BOARD_FILES]


def detect_board(host: Host, files: Sequence[str], matrix: Matrix) -> Host | None:
    """Return the host with the board's GPU and CUDA level, from the texts of BOARD_FILES. None if it is no Jetson."""
    compatible, model, release = files
    capability = next((capability for chip, capability in _CHIPS.items() if f"nvidia,{chip}" in compatible), None)
    if capability is None:
        return None
    gpu = Gpu(model.strip("\0 ") or None, capability)
    return replace(host, gpus=(gpu,), cuda=cuda_of_release(release, matrix))


def cuda_of_release(text: str, matrix: Matrix) -> str | None:
    """Return the CUDA level for the line of /etc/nv_tegra_release in the text, if it has one."""
    release = _RELEASE.search(text)
    if release is None:
        return None
    version = f"{release[1]}.{release[2]}"
    return next((row.cuda for row in matrix.jetpacks if _starts_with_any(version, row.l4t)), None)


def cuda_of_driver(driver: str, matrix: Matrix) -> str | None:
    return next((row.cuda for row in matrix.jetpacks if _starts_with_any(driver, row.driver)), None)


def cuda_of_jetpack(version: str, matrix: Matrix) -> str | None:
    """Return the CUDA level of a release. A bare `6` stands for the last of that series."""
    version = version if "." in version else f"{version}.99"
    return next((row.cuda for row in reversed(matrix.jetpacks) if at_least(version, row.jetpack)), None)


def _starts_with_any(version: str, starts: str) -> bool:
    return any(f"{version}.".startswith(f"{start}.") for start in starts.split())
