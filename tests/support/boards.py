"""Made-up /sys trees for GPUs of AMD and Intel, in the form that the kernel documents."""

import pytest

from tests.support.patients import write

#: The PCI vendor and device, and KFD's gfx_target_version.
RX_7900 = ("1002", "744c", 110000)
RX_6600 = ("1002", "73ff", 100302)
RYZEN_IGPU = ("1002", "164e", 100306)
ARC_B580 = ("8086", "e20b", None)
IRIS_XE = ("8086", "a7a0", None)
_NODES = "sys/class/kfd/kfd/topology/nodes"


@pytest.fixture
def board(tmp_path, gpu):
    """Puts cards into a machine that has no NVIDIA GPU, and returns its root directory."""
    root = tmp_path / "root"

    def install(*cards):
        gpu()
        for slot, (vendor, device, target) in enumerate(cards, 1):
            for name, value in {"vendor": vendor, "device": device, "class": "030000"}.items():
                write(root / f"sys/bus/pci/devices/0000:0{slot}:00.0" / name, f"0x{value}\n")
            write(root / f"dev/dri/renderD{127 + slot}")
            if target:
                write(root / "dev/kfd")
                write(root / _NODES / "0/properties", "cpu_cores_count 16\nsimd_count 0\ngfx_target_version 0\n")
                ids = f"vendor_id {int(vendor, 16)}\ndevice_id {int(device, 16)}\n"
                write(root / _NODES / f"{slot}/properties", f"simd_count 192\ngfx_target_version {target}\n{ids}")
        return root

    return install
