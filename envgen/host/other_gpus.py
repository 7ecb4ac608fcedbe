"""AMD's and Intel's GPUs, from the kernel's own files and from their names. No tool of the makers' is needed."""

from __future__ import annotations

import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from envgen.accelerator import AcceleratorKind
from envgen.host import system
from envgen.host.model import Detection, Gpu, Host
from envgen.matrix.other_gpus import AmdCard, Card, IntelCard, cards_named, cards_with_id
from envgen.matrix.tables import Matrix
from envgen.text import join_words

KFD_NODES = "sys/class/kfd/kfd/topology/nodes"
_AMD_WITHHELD = "The computer has an AMD GPU, but this container or job was given none (/dev/kfd and /dev/dri)."
_WSL_NEEDS = "Under WSL 2, an AMD GPU needs Adrenalin 26.2.2 or later on Windows, and AMD's librocdxg in Linux."


class BusFacts(Struct, frozen=True):
    """What a machine shows of these GPUs."""

    #: The PCI vendor and device ids.
    pci: Sequence[tuple[str, str]] = ()
    #: The `properties` of each node of the amdgpu driver's topology. None for one that may not be read.
    kfd: Sequence[str | None] = ()
    #: The kinds of device file that a container lacks: `kfd` or `dri`.
    withheld: Sequence[str] = ()


def read_bus(host: Host) -> BusFacts:
    nodes: list[str | None] = []
    for node in sorted((system.ROOT / KFD_NODES).glob("*"), key=lambda path: (len(path.name), path.name)):
        try:
            nodes.append((node / "properties").read_text("ascii", "replace"))
        except OSError:
            nodes.append(None)
    pci = system.amd_and_intel_ids(host.wsl)
    may_lack_devices = bool(pci) and host.driver_os == "linux" and system.in_container()
    withheld = [name for name in ("kfd", "dri") if may_lack_devices and not (system.ROOT / "dev" / name).exists()]
    return BusFacts(pci, nodes, withheld)


def detect_other_gpus(host: Host, facts: BusFacts, matrix: Matrix) -> Detection:
    """Return the host with the GPUs that decide its build. It has none if they are all of no use."""
    amd, warnings = _amd_gpus(host, facts, matrix)
    intel = []
    for vendor, device in facts.pci:
        cards = cards_with_id(device, matrix.intel_cards) if vendor == system.INTEL else []
        if cards and cards[0].support == "validated":
            intel.append(intel_gpu(cards))
        elif cards and cards[0].support == "unlisted" and not cards[0].is_built_in:
            warnings.append(f"PyTorch has not validated the {intel_gpu(cards)}. --accelerator xpu tries it.")
    if intel and "dri" in facts.withheld:
        warnings.append("The computer has an Intel GPU, but this container was given none (--device=/dev/dri).")
        intel = []

    found = [*amd, *intel]
    gpus = deciding_gpus(found, host, matrix)
    if left_out := [gpu for gpu in found if gpus and gpu not in gpus and gpu.gfx and gpus[0].gfx]:
        name = f"built-in {left_out[0]}" if is_built_in(left_out[0], matrix) else f"unsupported {left_out[0]}"
        variable = "ROCR_VISIBLE_DEVICES" if host.os == "linux" else "HIP_VISIBLE_DEVICES"
        warnings.append(f"The {name} is left out. It may be torch's first device; {variable} hides it.")
    if host.wsl and gpus and gpus[0].gfx:
        warnings.append(_WSL_NEEDS)
    return Detection(replace(host, gpus=gpus), tuple(warnings))


def detect_cards(host: Host, facts: BusFacts, matrix: Matrix, kind: AcceleratorKind | None = None) -> Detection | None:
    """Return the host with its discrete cards that some build is for, or None if it has none.

    With `kind`, only the cards of that maker count.
    """
    if kind is AcceleratorKind.ROCM:
        facts = replace(facts, pci=[ids for ids in facts.pci if ids[0] == system.AMD])
    elif kind is AcceleratorKind.XPU:
        facts = replace(facts, pci=[ids for ids in facts.pci if ids[0] == system.INTEL], kfd=())
    detection = detect_other_gpus(host, facts, matrix)
    cards = [gpu for gpu in detection.host.gpus or () if not is_built_in(gpu, matrix)]
    return detection if any(_has_any_build(gpu, host, matrix) for gpu in cards) else None


def deciding_gpus(gpus: Sequence[Gpu], host: Host, matrix: Matrix) -> tuple[Gpu, ...]:
    """Return the discrete GPUs of the first maker that has any, or else a built-in one that some build is for."""
    discrete = [gpu for gpu in gpus if not is_built_in(gpu, matrix)]
    usable = [gpu for gpu in discrete or gpus if _has_any_build(gpu, host, matrix)]
    chosen = usable or discrete
    return tuple(gpu for gpu in chosen if gpu.kind is chosen[0].kind)


def is_built_in(gpu: Gpu, matrix: Matrix) -> bool:
    cards: list[Card] = [card for card in matrix.amd_cards if card.gfx == gpu.gfx]
    cards += [card for card in matrix.intel_cards if card.chip == gpu.family]
    return bool(cards) and all(card.is_built_in for card in cards)


def _has_any_build(gpu: Gpu, host: Host, matrix: Matrix) -> bool:
    if not gpu.gfx:
        return any(card.chip == gpu.family and card.support == "validated" for card in matrix.intel_cards)
    never_works = any(gpu.gfx in gap.targets.split() and not gap.rocm for gap in matrix.gfx_gaps)
    return not never_works and any(gpu.gfx in build.gfx for build in matrix.builds(host.platform))


def _amd_gpus(host: Host, facts: BusFacts, matrix: Matrix) -> tuple[list[Gpu], list[str]]:
    devices = [device for vendor, device in facts.pci if vendor == system.AMD]
    on_bus = [cards for device in devices if (cards := cards_with_id(device, matrix.amd_cards))]
    in_topology = [gpu for text in facts.kfd if text and (gpu := _gpu_of_node(text, matrix))]
    has_discrete = any(not cards[0].is_built_in for cards in on_bus)
    if "kfd" in facts.withheld or (None in facts.kfd and not in_topology):
        return [], [_AMD_WITHHELD] if has_discrete else []
    gpus = list(map(amd_gpu, on_bus))
    if host.driver_os != "linux":
        return gpus, []

    # A card without a node is another job's, or else one that the driver has not taken.
    targets = {gpu.gfx for gpu in in_topology}
    without_node = [gpu for gpu in gpus if gpu.gfx not in targets and None not in facts.kfd]
    unserved = [gpu for gpu in without_node if not is_built_in(gpu, matrix)]
    warnings = [f"The amdgpu driver does not offer the {gpu}. It may be too old, or not loaded." for gpu in unserved]
    return [*in_topology, *unserved], warnings


def _gpu_of_node(properties: str, matrix: Matrix) -> Gpu | None:
    """Return the GPU that a node of the topology describes. The processor and NVIDIA's cards have nodes too."""
    values = {key: int(value) for key, value in re.findall(r"^(\w+) (\d{1,20})$", properties, re.MULTILINE)}
    if not values.get("simd_count") or values.get("vendor_id") != int(system.AMD, 16):
        return None
    cards = cards_with_id(f"{values.get('device_id', 0):04x}", matrix.amd_cards)
    major, rest = divmod(values.get("gfx_target_version", 0), 10_000)
    minor, stepping = divmod(rest, 100)
    if 0 < major < 100 and max(minor, stepping) < 16:
        return Gpu(name=_name_of(cards), gfx=f"gfx{major}{minor:x}{stepping:x}")
    # Kernels before 5.15 do not tell the target.
    return amd_gpu(cards) if cards else None


def amd_gpu(cards: Sequence[AmdCard]) -> Gpu:
    return Gpu(name=_name_of(cards), gfx=cards[0].gfx)


def intel_gpu(cards: Sequence[IntelCard]) -> Gpu:
    return Gpu(name=_name_of(cards), family=cards[0].chip)


def _name_of(cards: Sequence[Card]) -> str | None:
    """Return the name of the models that share a PCI id, as in `Radeon RX 7900 GRE, XT or XTX`."""
    names = list(dict.fromkeys(card.name.removeprefix("AMD ").removesuffix(" Graphics") for card in cards if card.name))
    if len(names) < 2:
        return next(iter(names), None)
    first = names[0].rpartition(" ")[0] + " "
    others = [
        name.removeprefix(first) if name.startswith(first) else name.removeprefix("Radeon ") for name in names[1:]
    ]
    return join_words([names[0], *others], "or")


def gpu_named(name: str, matrix: Matrix) -> Gpu | None:
    """Return the AMD or Intel GPU of that name, if all the models that it could mean agree."""
    amd, intel = cards_named(name, matrix.amd_cards), cards_named(name, matrix.intel_cards)
    if len({card.gfx for card in amd}) == 1:
        return Gpu(name=name, gfx=amd[0].gfx)
    # The families that share a name such as Iris Xe are all alike to torch.
    if len({(card.support, card.first_linux) for card in intel}) == 1:
        return Gpu(name=name, family=intel[0].chip)
    return None
