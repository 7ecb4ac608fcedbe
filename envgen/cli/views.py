"""How each command's result looks on the terminal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from envgen.cli.checks import show_checks as show_checks
from envgen.cli.checks import show_verdict as show_verdict
from envgen.cli.console import Console
from envgen.cli.layout import short as short
from envgen.cli.layout import table as table

if TYPE_CHECKING:
    from collections.abc import Iterable

    from envgen.findings import Finding
    from envgen.host.model import Detection
    from envgen.installing.lookup import Listed
    from envgen.installing.saving import Created
    from envgen.locking.results import Planned, Written
    from envgen.nodes.model import Survey
    from envgen.workflows.check import Checked
    from envgen.workflows.update import Updated
    from envgen.workflows.why import Explained


def show_reading(console: Console, detection: Detection) -> None:
    console.step("Machine", str(detection.host))
    for index, gpu in enumerate(detection.host.gpus or ()):
        facts = [str(gpu)]
        if gpu.memory_mib:
            facts.append(f"{gpu.memory_mib} MiB")
        if gpu.mig:
            facts.append("partitioned (MIG)")
        console.step(f"GPU {index}", ", ".join(facts))
    for warning in detection.warnings:
        console.warn(warning)
    console.result(detection.to_json())


def show_survey(console: Console, survey: Survey) -> None:
    for kind in survey.machines:
        console.step(_count(len(kind.nodes), "node"), f"{kind.host}\n{' '.join(kind.nodes)}")
        for warning in kind.warnings:
            console.warn(warning)
    nodes_by_reason: dict[str, list[str]] = {}
    for unreached in survey.unreachable:
        reason = unreached.reason.replace(unreached.node, "the node")
        nodes_by_reason.setdefault(reason, []).append(unreached.node)
    for reason, nodes in nodes_by_reason.items():
        console.step("Unread", f"{' '.join(nodes)}: {reason}")
    console.result(survey)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}s" if number > 1 else f"{number} {noun}"


def show_findings(console: Console, checked: Checked) -> None:
    several = len({finding.environment for finding in checked.findings}) > 1 or len(checked.checked) > 1
    for finding in checked.findings:
        where = f"{finding.environment}: " if several and finding.environment else ""
        console.step(finding.severity.capitalize(), f"{where}{finding.message} [{finding.code}]\n{finding.remedy}")
    for text in checked.checked:
        console.step("Checked", text)
    console.step("Result", count_of_errors(checked.findings))
    console.result(checked)


def count_of_errors(findings: Iterable[Finding]) -> str:
    errors = sum(finding.severity == "error" for finding in findings)
    return _count(errors, "error") if errors else "no errors"


def show_updated(console: Console, updated: Updated) -> None:
    if updated.environment:
        _show_change(console, updated.environment)
    else:
        for label, folders in (("Write", updated.written), ("Remove", updated.removed)):
            for folder in folders:
                console.step(label, short(folder))
        would = f"{updated.prefix} would be changed" if updated.changed else "the environment is up to date"
        console.step("Dry run", f"nothing was changed; {would}")
    console.result(updated)


def show_planned(console: Console, planned: Planned) -> None:
    from envgen.locking.summary import announce_target

    for target in planned.targets:
        announce_target(target, console)
    console.result(planned)


def show_folders(console: Console, label: str, written: Written) -> None:
    for folder in written.folders:
        console.step(label, short(folder))


def show_created(console: Console, created: Created) -> None:
    show_environment(console, created)
    console.result(created)


def show_edited(console: Console, created: Created) -> None:
    _show_change(console, created)
    console.result(created)


def _show_change(console: Console, created: Created) -> None:
    """Print how a change has ended. How to use an environment is said only when it is new."""
    if created.changed and not created.undoable:
        show_environment(console, created)
        return
    if not created.changed:
        console.step("Installed", f"already, and up to date: {created.prefix}")
    if created.verified_now:
        show_verdict(console, created.verification)
    _show_next_steps(console, created)


def _show_next_steps(console: Console, created: Created) -> None:
    if created.commit:
        console.step("Commit", " ".join(short(path) for path in (created.edited, created.commit) if path))
    if created.undoable:
        console.step("Go back", f"envgen update --undo --name {created.name}")


def show_environment(console: Console, created: Created) -> None:
    if not created.changed:
        console.step("Installed", f"already, and up to date: {created.prefix}")
    show_verdict(console, created.verification, "Verified" if created.verified_now else "Last run")
    console.line()
    console.step("Use it", created.activate)
    console.step("or", f"envgen run --name {created.name} python")
    console.step("Python", f"{created.python} (the interpreter for PyCharm and VS Code)")
    if created.kernel:
        console.step("Jupyter", f"the kernel {created.kernel}")
    if created.cuda_home:
        console.step("nvcc", f"in CUDA_HOME={created.cuda_home}")
    elif created.target.accelerator.startswith("cu"):
        console.step("CUDA", "comes with torch; no system CUDA toolkit or cuDNN is needed")
    _show_next_steps(console, created)


def show_explained(console: Console, explained: Explained) -> None:
    console.step("Package", f"{explained.name} {explained.version}, in {explained.folder.name}")
    if explained.requested:
        console.step("Requested", "\n".join(explained.requested))
    if explained.chains:
        console.step("Needed by", "\n".join(" -> ".join(chain) for chain in explained.chains))
    if not (explained.requested or explained.chains):
        console.step("Added by", "envgen, as a part of the build")

    is_newest = explained.newest == explained.version.partition("+")[0]
    if explained.newest:
        console.step("Newest", "this is the newest release" if is_newest else explained.newest)
    if explained.limits:
        console.step("Limits", "\n".join(explained.limits))
    elif explained.newest and not is_newest:
        upgrade = f"envgen update --upgrade-package {explained.name}"
        console.step("Limits", f"none is declared, and a lock keeps its versions; try `{upgrade}`")
    console.result(explained)


def show_listed(console: Console, environments: Sequence[Listed]) -> None:
    rows = [("name", "torch", "python", "verification", "prefix")]
    for environment in environments:
        target, status = environment.target, environment.status or "unverified"
        rows.append(
            (environment.name, f"{target.torch}+{target.accelerator}", target.python, status, str(environment.prefix))
        )
    if environments:
        table(console, rows)
    else:
        console.line("No environments yet. Make one with: envgen create --name pytorch_gpu")
    console.result({"environments": environments})
