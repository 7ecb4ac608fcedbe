"""How the results of verification look on the terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from envgen.cli.console import Console
from envgen.cli.layout import table
from envgen.errors import VerificationFailed
from envgen.text import join_words

if TYPE_CHECKING:
    from envgen.verification.report import Check, Verification


def show_checks(console: Console, verification: Verification) -> None:
    """Print a line for every check."""
    table(console, [(check.status, check.device or "", check.name, check.detail) for check in verification.checks])


@contextmanager
def showing_failed_checks(console: Console) -> Iterator[None]:
    """Print every check before the error, should verification fail in the block."""
    try:
        yield
    except VerificationFailed as error:
        show_checks(console, error.details["verification"])
        raise


def show_verdict(console: Console, verification: Verification, label: str = "Verified", is_own: bool = True) -> None:
    """Print a line for each device, the checks that need a word, and the result. `is_own` if envgen made the prefix."""
    checks = verification.checks
    is_partial = any(check.from_earlier_run for check in checks) and label == "Verified"
    if is_partial:
        checks = tuple(check for check in checks if not check.from_earlier_run)
    for properties in checks:
        if properties.name == "properties":
            on_device = [check for check in checks if check.device == properties.device]
            console.step(label, _describe_device(properties, on_device))
    imported = [check.package for check in checks if check.name.startswith("package:") and check.status == "passed"]
    if imported:
        console.step(label, f"{join_words(imported)} can be imported")
    for check in checks:
        _show_if_notable(console, check, label)
    if is_partial:
        console.step("Result", f"{verification.status}, as before; the change cannot affect the other checks")
    else:
        _show_result(console, verification, is_own)


def _describe_device(properties: Check, checks: Sequence[Check]) -> str:
    """Name a device and the checks that passed on it."""
    passed = {check.name: check for check in checks if check.status == "passed"}
    device = str(properties.device)
    if passed.pop("properties", None):
        # On a cluster, the node's name goes before the device's.
        node = device.split()[:-1]
        device = " ".join([*node, properties.detail.partition(",")[0]])
    bandwidth = passed.pop("bandwidth", None)
    names = join_words(check.package or check.name for check in passed.values()) or "no check"
    speed = f"; {bandwidth.detail.partition(',')[0]}" if bandwidth else ""
    return f"{device}: {names} passed{speed}"


def _show_if_notable(console: Console, check: Check, label: str) -> None:
    if check.status == "warning" or check.is_busy:
        console.warn(f"{check}: {check.detail}")
    elif check.status == "skipped" and check.package:
        console.step("Skipped", f"{check}: {check.detail}")
    elif check.status == "passed" and check.name == "toolkit":
        console.step(label, check.detail)
    elif check.status == "passed" and check.name == "smoke":
        console.step(label, f"{check}: {check.detail}")


def _show_result(console: Console, verification: Verification, is_own: bool) -> None:
    if verification.status == "gpu-not-checked":
        reason = next((check.detail for check in verification.checks if check.name == "gpu"), "")
        console.step("Result", f"gpu-not-checked: {reason}")
        command, or_via = ("verify", ", or with --via") if is_own else ("doctor --deep", "")
        console.warn(f"NOT VERIFIED ON A GPU. Run `envgen {command}` on the machine that has it{or_via}.")
    elif verification.gpu_checked:
        console.step("Result", verification.status)
    else:
        console.step("Result", f"{verification.status}, on the CPU alone")
