"""Rules for other packages that depend on the exact torch build."""

import pytest

from envgen.matrix.loading import load_matrix
from envgen.matrix.symbols import torch_range
from envgen.native.model import GpuCode, Needs
from envgen.resolve.package_rules import code_for, judge

LINUX = "linux-x86_64"
CHECK_FAIL = "_ZN3c106detail14torchCheckFailEPKcS2_jRK"
OLD_STRING, NEW_STRING = "Ss", "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"


def build(label):
    return next(build for build in load_matrix().builds(LINUX) if build.label == label)


@pytest.mark.parametrize(
    ("version", "label", "loaded"),
    [
        ("0.50.0", "2.7.1+cu126", "12.6"),
        ("0.50.0", "2.8.0+cu129", "12.8"),
        ("0.50.0", "2.5.1+cu121", "12.4"),
        ("0.50.0", "2.7.1+cu118", None),
        ("0.49.2", "2.8.0+cu129", None),
    ],
)
def test_only_recent_bitsandbytes_takes_its_library_for_a_nearby_cuda(version, label, loaded):
    libraries = tuple(GpuCode(for_cuda=cuda) for cuda in ("12.4", "12.6", "12.8", "13.0"))
    code = code_for(Needs(name="bitsandbytes", version=version, code=libraries), build(label), load_matrix())
    assert (code and code.for_cuda) == loaded


@pytest.mark.parametrize(
    ("label", "string"),
    [("2.6.0+cu124", OLD_STRING), ("2.6.0+cu126", NEW_STRING), ("2.7.1+cu118", NEW_STRING)],
)
def test_an_extension_must_share_torchs_cxx_abi(label, string):
    matrix = load_matrix()
    fitting = []
    for candidate in (OLD_STRING, NEW_STRING):
        needs = Needs(name="ops", version="1.0", torch=torch_range([CHECK_FAIL + candidate], LINUX, matrix))
        if not judge(needs, build(label), [], matrix).violations:
            fitting.append(candidate)
    assert fitting == [string]
