"""The conditions of a row mean the same in every table."""

import pytest
from msgspec.structs import replace

from envgen.matrix.builds import Build
from envgen.matrix.conditions import Condition
from envgen.matrix.loading import shipped_matrix

CUDA = Build("2.5.1", "cu121", "linux-x86_64", "pytorch-index", "3.9", "3.13")
CPU = replace(CUDA, variant="cpu")
MACHINE = {"capabilities": ["6.1", "8.9"], "glibc": "2.35", "gpu_names": ["GeForce GTX 1080"]}


@pytest.mark.parametrize(
    ("column", "matching", "other"),
    [
        ("torch", ">=2.5,<2.6", "<2.5"),
        ("cuda", ">=12", "<12"),
        ("cuda", "==12.1", "none"),
        ("variant", "cu121", "cu12"),
        ("os", "linux", "windows"),
        ("platform", "linux-x86_64", "linux-aarch64"),
        ("source", "pypi pytorch-index", "pytorch"),
        ("capability", "<7.0", ">=9.0"),
        ("glibc", ">=2.28", ">=2.41"),
        ("gpu", "GTX 10", "GTX 16"),
    ],
)
def test_each_column_limits_a_row(column, matching, other):
    assert Condition(**{column: matching}).applies_on(CUDA, **MACHINE)
    assert not Condition(**{column: other}).applies_on(CUDA, **MACHINE)


@pytest.mark.parametrize(("cuda", "applies"), [("", True), ("none", True), ("<13", False)])
def test_a_build_without_cuda_is_in_no_cuda_range(cuda, applies):
    assert Condition(cuda=cuda).applies_to(CPU) == applies


@pytest.mark.parametrize("columns", [{"capability": "<7.0"}, {"glibc": ">=2.28"}, {"gpu": "GTX"}])
def test_a_condition_on_an_unknown_fact_does_not_hold(columns):
    assert not Condition(**columns).applies_on(CUDA)


def test_an_extension_must_suit_every_gpu():
    row = next(row for row in shipped_matrix().extensions if row.package == "flash-attn")
    assert row.applies_on(CUDA, capabilities=["8.0", "8.9"])
    assert not row.applies_on(CUDA, capabilities=["6.1", "8.9"])


def test_caps_keep_their_sources():
    mkl = next(cap for cap in shipped_matrix().caps if cap.package == "mkl")
    assert mkl.applies_to(replace(CUDA, source="pytorch-channel"))
    assert not mkl.applies_to(CUDA)
