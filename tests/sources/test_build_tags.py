"""The local versions with which extensions' wheels name the torch that they were compiled against."""

import pytest
from packaging.version import Version

from envgen.matrix.loading import load_matrix
from envgen.sources.build_tags import suits_build


@pytest.mark.parametrize(
    ("tag", "label", "suits"),
    [
        ("cu.13.0.torch.2.9", "2.9.1+cu130", True),
        ("cu.13.0.torch.2.9", "2.9.1+cu128", False),
        ("cu.12.6.torch.2.9", "2.9.1+cu128", False),
        ("cu.13.0.torch.2.1", "2.10.0+cu130", False),
        ("cpu.torch.2.10", "2.10.0+cpu", True),
        ("cpu.torch.2.10", "2.10.0+cu128", False),
        ("cu12torch2.7cxx11abiTRUE", "2.7.1+cu126", True),
        ("cu12torch2.7cxx11abiFALSE", "2.7.1+cu126", False),
        ("cu12torch2.7cxx11abiTRUE", "2.7.1+cu118", False),
        ("cu12torch2.6cxx11abiTRUE", "2.6.0+cu126", True),
        ("cu12torch2.6cxx11abiTRUE", "2.6.0+cu124", False),
        ("cu12torch2.6cxx11abiFALSE", "2.6.0+cu124", True),
        ("cu12torch2.5cxx11abiFALSE", "2.5.1+cu121", True),
        ("cu12.8torch2.10.0cxx11abiTRUE", "2.10.0+cu128", True),
        ("cu124torch2.5", "2.5.1+cu124", True),
        ("cu130.torch2.11", "2.11.0+cu130", True),
        ("pt113cu116", "1.13.1+cu116", True),
        ("pt21cu121", "2.1.2+cu121", True),
        ("pt21cu121", "2.2.2+cu121", False),
        ("cu118", "2.1.2+cu118", True),
        ("cu118", "2.1.2+cu121", False),
        ("cu12torch25.04cxx11abiTRUE", "2.7.1+cu128", False),
        ("torch2.7.of.unknown.form", "2.7.1+cu128", False),
        ("53e91a09", "2.7.1+cu128", True),
    ],
)
def test_a_tag_suits_only_its_own_build(tag, label, suits):
    build = next(build for build in load_matrix().builds("linux-x86_64") if build.label == label)
    assert suits_build(Version(f"1.0+{tag}"), build) is suits
