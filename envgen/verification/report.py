"""What the verification script found."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from envgen.errors import VerificationFailed
from envgen.text import join_words

_WORST_FIRST = ("failed", "gpu-not-checked", "passed")


class Check(Struct, frozen=True):
    """The result of one check on one device."""

    name: str
    #: `cpu`, `cuda:N` (also for ROCm), `xpu:N` or `mps`; None for a check of the environment as a whole.
    #: Of several nodes, the node's name goes first.
    device: str | None
    status: Literal["passed", "failed", "warning", "skipped"]
    detail: str
    #: For a failure: its likely cause, and what to try next.
    hint: str = ""
    #: A code for why it did not pass, such as `busy`, `crashed` or `timeout`; None if no code applies.
    #: `Reason` in templates/verify_base.py lists them.
    reason: str | None = None
    #: Whether it was not run again after a change in place, which cannot have affected it.
    from_earlier_run: bool = False

    @property
    def is_busy(self) -> bool:
        """Whether it was skipped because its GPU was busy or out of memory."""
        return self.reason == "busy"

    @property
    def package(self) -> str:
        """The user's package that it imports or runs a kernel of, if any."""
        return self.name.partition(":")[2]

    def __str__(self) -> str:
        return f"{self.name} on {self.device}" if self.device else self.name


class Verification(Struct, frozen=True):
    """The report of one run of the verification script."""

    status: Literal["passed", "failed", "gpu-not-checked"]
    checks: tuple[Check, ...]
    #: Whether every check ran on at least one GPU.
    gpu_checked: bool = False

    def without_smoke(self, cpu_build: bool) -> Verification:
        """Return the report without the --smoke check, which says nothing lasting about the environment."""
        checks = tuple(check for check in self.checks if check.name != "smoke")
        if self.status != "failed" or any(check.status == "failed" for check in checks):
            return replace(self, checks=checks)
        if self.gpu_checked or cpu_build:
            return replace(self, checks=checks, status="passed")
        return replace(self, checks=checks, status="gpu-not-checked")

    def failure(self, require_gpu: bool) -> VerificationFailed | None:
        """Return the error to raise for this report, or None if it is acceptable."""
        failed = [check for check in self.checks if check.status == "failed"]
        if failed:
            return _error_for(failed)
        if require_gpu and not self.gpu_checked:
            why = next((check.detail for check in self.checks if check.name == "gpu"), "")
            return VerificationFailed(
                f"--require-gpu is set, and no GPU was checked: {why}.",
                "Run this where `nvidia-smi` shows a free GPU, with a GPU build.",
            )
        return None


def _error_for(failed: list[Check]) -> VerificationFailed:
    """Return an error that explains the first failed check, and names the others."""
    first, *others = failed
    if first.package:
        message = f"The package {first.package} failed its check '{first}'"
    else:
        message = f"The check '{first}' failed"
    message += f": {first.detail.rstrip('.')}."
    if others:
        message += f" Also failed: {join_words(map(str, others))}."
    return VerificationFailed(message, first.hint)


def combine_reports(by_node: Mapping[str, Verification]) -> Verification:
    """Return one report for several nodes. Its status is the worst of theirs."""
    checks = []
    for node, report in by_node.items():
        for check in report.checks:
            checks.append(replace(check, device=f"{node} {check.device or ''}".strip()))
    reports = by_node.values()
    status = min((report.status for report in reports), key=_WORST_FIRST.index)
    return Verification(status, tuple(checks), all(report.gpu_checked for report in reports))
