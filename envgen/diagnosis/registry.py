"""Register the faults, and run them on a case. Causes come first, and their symptoms are left out."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from envgen.diagnosis.case import Case
from envgen.diagnosis.cures import Cure, cure_of
from envgen.diagnosis.log import Log, read_log
from envgen.errors import redact
from envgen.findings import SEVERITIES, Finding

#: The modules of `faults`, each with the layer of its faults, from the lowest layer up.
_LAYER_OF_MODULE = {
    "hardware": "hardware",
    "driver": "driver",
    "cuda_start": "driver",
    "other_drivers": "driver",
    "container": "container",
    "installed_torch": "build",
    "cpu_build": "build",
    "compatibility": "build",
    "other_gpus": "build",
    "index": "build",
    "risks": "build",
    "companions": "companions",
    "dependencies": "companions",
    "extensions": "companions",
    "gpu_code": "companions",
    "package_files": "companions",
    "frameworks": "companions",
    "triton": "companions",
    "libraries": "libraries",
    "package_libraries": "libraries",
    "system_libraries": "libraries",
    "dlls": "libraries",
    "compilers": "compilers",
    "interpreter": "interpreter",
    "imports": "interpreter",
    "unknown": "interpreter",
}
#: The modules whose faults are about CUDA. To them, a machine with another maker's GPU has none.
_ABOUT_CUDA = ("driver", "cuda_start", "container", "gpu_code", "package_files", "frameworks", "package_libraries")
LAYERS = tuple(dict.fromkeys(_LAYER_OF_MODULE.values()))
#: The code of the fault that is left out when any other error is found.
UNEXPLAINED = "cause-not-in-report"
#: The code of the fault that stands for an error message which no other fault explains.
UNKNOWN_ERROR = "unknown-error"
Severity = Literal["error", "warning", "note"]
#: A statement, or a part of the case's messages.
Fact = str | re.Match[str]


class Diagnosis(Finding, frozen=True):
    """A fault that was found, with the facts that show it."""

    layer: str = ""
    evidence: tuple[str, ...] = ()
    #: What `--fix` does about it, if its remedy lies within the environment.
    cure: Cure | None = None


class Evidence(Struct, frozen=True):
    """What a detector yields when it finds its fault. Empty fields take the fault's defaults."""

    facts: tuple[Fact, ...] | Fact
    message: str = ""
    remedy: str = ""
    severity: Severity | None = None

    @property
    def all_facts(self) -> tuple[Fact, ...]:
        return self.facts if isinstance(self.facts, tuple) else (self.facts,)


Detector = Callable[[Case], Iterator[Evidence]]


class Fault(Struct, frozen=True, kw_only=True):
    """One thing that can be wrong, how to detect it, and what to do about it."""

    code: str
    layer: str
    detect: Detector
    cause: str
    remedy: str
    #: Parts of the error messages that it causes. `...` stands for a few words.
    patterns: tuple[str, ...]
    #: The codes of the faults that are only its symptoms, and are left out when it is found.
    explains: tuple[str, ...]
    severity: Severity
    #: Whether its detector reads this machine's files and variables, and so cannot check another.
    local_only: bool
    #: Whether a driver that shows a GPU rules it out, whatever a message says.
    only_without_gpu: bool
    #: Returns whether the other facts rule it out as the cause of its messages.
    unless: Callable[[Case], object] | None
    #: Whether it is looked for only in a report whose messages no other fault explains.
    last_resort: bool
    is_about_cuda: bool

    def matches(self, messages: str) -> bool:
        """Return whether the messages contain one of its patterns."""
        return read_log(messages).find(*self.patterns) is not None

    def is_ruled_out(self, case: Case) -> bool:
        """Return whether the facts show that it cannot have caused the case's messages."""
        if self.only_without_gpu and case.host.gpus:
            return True
        return bool(self.unless and self.unless(case))


#: The registered faults, by module.
_FAULTS: dict[str, list[Fault]] = {}


def fault(
    code: str,
    cause: str,
    remedy: str,
    *,
    patterns: tuple[str, ...] = (),
    explains: tuple[str, ...] = (),
    severity: Severity = "error",
    local_only: bool = False,
    only_without_gpu: bool = False,
    unless: Callable[[Case], object] | None = None,
    last_resort: bool = False,
) -> Callable[[Detector], Detector]:
    """Return a decorator that registers a detector. `Fault` describes the arguments."""

    def register(detect: Detector) -> Detector:
        module = detect.__module__.rpartition(".")[2]
        registered = Fault(
            code=code,
            layer=_LAYER_OF_MODULE[module],
            detect=detect,
            cause=cause,
            remedy=remedy,
            patterns=patterns,
            explains=explains,
            severity=severity,
            local_only=local_only,
            only_without_gpu=only_without_gpu,
            unless=unless,
            last_resort=last_resort,
            is_about_cuda=module in _ABOUT_CUDA,
        )
        _FAULTS.setdefault(module, []).append(registered)
        return detect

    return register


def message_fault(module: str, code: str, cause: str, remedy: str, *patterns: str) -> None:
    """Register a fault of the named module that is known only by its error messages."""

    def detect(case: Case) -> Iterator[Evidence]:
        return iter(())

    detect.__module__ = module
    fault(code, cause, remedy, patterns=patterns)(detect)


def all_faults() -> list[Fault]:
    """Return every fault, from the lowest layer up."""
    faults = []
    for module in _LAYER_OF_MODULE:
        import_module(f"envgen.diagnosis.faults.{module}")
        faults += _FAULTS[module]
    return faults


class _Found(Struct, frozen=True):
    """A fault, and the evidence for it."""

    fault: Fault
    evidence: Evidence

    @property
    def severity(self) -> Severity:
        return self.evidence.severity or self.fault.severity

    def with_severity(self, severity: Severity) -> _Found:
        return _Found(self.fault, replace(self.evidence, severity=severity))

    def explained_messages(self, log: Log) -> list[re.Match[str]]:
        """Return the parts of the log that it accounts for."""
        quoted = [fact for fact in self.evidence.all_facts if isinstance(fact, re.Match)]
        return [*quoted, *filter(None, map(log.find, self.fault.patterns))]


def diagnose(case: Case) -> list[Diagnosis]:
    """Return the faults of a case: the most severe first, and then from the lowest layer up."""
    faults = all_faults()
    usual = [fault for fault in faults if not fault.last_resort]
    found = list(_from_facts(case, usual))
    if case.messages:
        detected = {item.fault.code for item in found}
        found += _from_messages(case, usual, detected)
    if read_log(case.report).errors:
        found = _with_reported_error(case, found, [fault for fault in faults if fault.last_resort])
    findings = _without_symptoms(list(map(_diagnosis, found)), faults)
    return sorted(dict.fromkeys(findings), key=_importance)


def _with_reported_error(case: Case, found: list[_Found], last_resorts: list[Fault]) -> list[_Found]:
    """Return what was found, and make sure that it includes an error, since the report shows one."""
    causes = []
    for item in found:
        if any(map(case.log.is_in_main_error, item.explained_messages(case.log))):
            causes.append(item)
    if causes:
        # What would be only a risk has happened.
        cause = min(causes, key=lambda item: SEVERITIES.index(item.severity))
        return [item.with_severity("error") if item is cause else item for item in found]

    remaining = next(_from_facts(case, last_resorts))
    has_error = any(item.severity == "error" and item.fault.code != UNEXPLAINED for item in found)
    if has_error and remaining.fault.code == UNKNOWN_ERROR:
        # It may well be a symptom of that one.
        remaining = remaining.with_severity("note")
    return [*found, remaining]


def _importance(finding: Diagnosis) -> tuple[int, int]:
    return SEVERITIES.index(finding.severity), LAYERS.index(finding.layer)


def _from_facts(case: Case, faults: list[Fault]) -> Iterator[_Found]:
    """Yield what the faults' detectors find."""
    without_gpu = case
    if case.host.has_amd_or_intel_gpu:
        without_gpu = replace(case, machine=replace(case.machine, host=replace(case.host, gpus=())))
    for fault in faults:
        if fault.local_only and not case.machine.is_local:
            continue
        for evidence in fault.detect(without_gpu if fault.is_about_cuda else case):
            yield _Found(fault, evidence)


def _without_symptoms(findings: list[Diagnosis], faults: list[Fault]) -> list[Diagnosis]:
    """Return the findings that no other error or warning explains."""
    explains = {fault.code: fault.explains for fault in faults}
    symptoms: set[str] = set()
    for finding in findings:
        if finding.severity != "note":
            symptoms.update(explains[finding.code])
        if finding.severity == "error" and finding.code != UNEXPLAINED:
            symptoms.add(UNEXPLAINED)
    return [finding for finding in findings if finding.code not in symptoms]


def _diagnosis(found: _Found) -> Diagnosis:
    fault, evidence = found.fault, found.evidence
    facts = (fact if isinstance(fact, str) else f'the message "{fact[0]}"' for fact in evidence.all_facts)
    return Diagnosis(
        code=fault.code,
        severity=found.severity,
        message=redact(evidence.message or fault.cause),
        remedy=redact(evidence.remedy or fault.remedy),
        layer=fault.layer,
        evidence=tuple(map(redact, facts)),
        cure=cure_of(evidence.remedy),
    )


def _from_messages(case: Case, faults: list[Fault], detected: set[str]) -> Iterator[_Found]:
    """Yield the possible causes of each error message that no detected fault explains."""
    causes_by_pattern: dict[str, list[Fault]] = {}
    for fault in faults:
        if fault.code in detected or not fault.is_ruled_out(case):
            for pattern in fault.patterns:
                causes_by_pattern.setdefault(pattern, []).append(fault)

    reported = set(detected)
    for pattern, causes in causes_by_pattern.items():
        codes = {cause.code for cause in causes}
        match = case.log.find(pattern)
        if match and reported.isdisjoint(codes):
            facts: list[Fact] = [match]
            if package := case.log.package_at(match):
                facts.append(f"{package} raised it")
            yield from _rank_causes(causes, tuple(facts))
            reported |= codes


def _rank_causes(causes: list[Fault], facts: tuple[Fact, ...]) -> Iterator[_Found]:
    """Yield the most general cause of a message as an error, and its other causes as notes."""
    codes = {cause.code for cause in causes}

    def specificity(cause: Fault) -> tuple[bool, bool]:
        explains_another = not codes.isdisjoint(cause.explains)
        return explains_another, cause.severity == "note"

    likeliest, *others = sorted(causes, key=specificity)
    headline = f"Likely: {likeliest.cause}" if others else likeliest.cause
    yield _Found(likeliest, Evidence(facts, headline, severity="error"))
    for other in others:
        yield _Found(other, Evidence(facts, f"Possibly: {other.cause}", severity="note"))
