"""Giving a machine's recorded answers to today's code. `REPLAYS` has one function for each kind of answer."""

import msgspec
import pytest

from envgen.host import cuda, driver
from envgen.host.reports import parse_report
from envgen.resolve.target import Target
from envgen.verification.report import Verification
from envgen.verification.script import render_script

_ANY_CUDA_BUILD = Target("linux-x86_64", "3.12", "2.14.1", "cu126", "pypi", ("torch",))


def assert_same_machine(host, expected):
    """Compare a host's JSON with nvidia-smi's fields. An old nvidia-smi lacks some, which are then empty."""
    gpus = host["gpus"]
    assert (host["driver"], host["cuda"]) == (expected["driver"], expected["cuda"])
    assert [gpu["name"] for gpu in gpus] == expected["names"]
    assert [gpu["memory_mib"] for gpu in gpus] == pytest.approx(expected["memory_mib"], abs=1)
    if expected["capabilities"]:
        assert [gpu["capability"] for gpu in gpus] == expected["capabilities"]
    if expected["mig"]:
        assert [gpu["mig"] for gpu in gpus] == expected["mig"]


def detection(answers):
    expected, smi = answers["expected"], answers["smi"]
    through_nvml = driver.read_driver(answers["nvml"], lambda arguments: None)
    assert_same_machine(msgspec.to_builtins(through_nvml), expected)

    crashed = ("", 1)
    through_smi = driver.read_driver(crashed, lambda arguments: smi[" ".join(arguments)])
    assert_same_machine(msgspec.to_builtins(through_smi), expected)

    # What users paste for --host. The table cuts long names off.
    table = parse_report(smi[""][0])
    assert (table.driver, table.cuda, len(table.gpus)) == (expected["driver"], expected["cuda"], len(expected["names"]))
    assert [gpu.name for gpu in parse_report(smi["-L"][0]).gpus] == expected["names"]


def cuda_start(answers):
    start = cuda.read_cuda(answers["output"])
    assert start.status == 0 and "libcuda.so" in start.library
    # A library for forward compatibility has a level of its own.
    assert start.cuda == answers["cuda"] or "compat" in start.library or start.is_compat


def verification(report):
    """The real errors are still judged as they were, and so is the whole."""
    script = {"__name__": "verify"}
    exec(render_script(_ANY_CUDA_BUILD), script)
    for check in report["checks"]:
        if check["status"] == "failed" or check["reason"] == "busy":
            name, device, detail = check["name"], check["device"], check["detail"]
            # A report keeps the error's text only as a part of the detail.
            judged = script["make_result"](name, device, "failed", detail, check["reason"], error_text=detail)
            assert judged["status"] == check["status"], check
    concluded = script["make_report"](report["checks"])
    recorded = msgspec.convert(report, Verification)
    assert (concluded["status"], concluded["gpu_checked"]) == (recorded.status, recorded.gpu_checked)


REPLAYS = {"detection": detection, "cuda_start": cuda_start, "verification": verification}


def cases(recording):
    """Yield the key, the function and the answers of everything in a recording that can be replayed."""
    for key, answers in recording.items():
        # This one only says which torch gave the others.
        if key != "torch":
            yield key, REPLAYS[key.partition("/")[0]], answers
