"""The reasons for a choice, in words: why this build, why no newer one, and why this Python."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec import Struct

from envgen.accelerator import KIND_NAMES
from envgen.matrix.builds import CONDA_SOURCES, JETSON_INDEX, WHEEL_SOURCES, Build
from envgen.resolve import pairings, rules
from envgen.resolve.candidate import Candidate
from envgen.resolve.evaluation import Evaluation, allowed_releases, is_released_by, wanted_kind
from envgen.resolve.extension_reasons import extension_reasons
from envgen.resolve.other_gpus import OVERRIDE_VARIABLE, needed_override
from envgen.resolve.plan import Plan
from envgen.resolve.refusal import closest_rejected
from envgen.text import join_words
from envgen.versions import series, version_tuple


class Skip(Struct, frozen=True):
    """Why a newer release was not chosen."""

    #: Consecutive releases with equal keys are reported together. It is empty if no reason is known.
    key: str
    text: str


def reasons_for(plan: Plan, candidate: Candidate) -> tuple[str, ...]:
    """Return the sentences that explain the choice of this candidate."""
    build = candidate.build
    reasons = [
        _why_it_runs(plan, build),
        *_why_no_newer(plan, build),
        *_why_this_variant(plan, build),
        *_why_this_python(plan, candidate),
        *extension_reasons(candidate),
    ]
    for cap in candidate.required_caps:
        reasons.append(f"{cap.package}{cap.limit} is added: {cap.why}.")
    for name, specifier in plan.constraints.paired.items():
        reasons += pairings.reasons(name, specifier, build, plan.matrix)
    reasons += [substitute.reason for substitute in candidate.substitutes if substitute.reason]
    if plan.constraints.on_cpu and candidate.uses_cuda:
        reasons.append(f"As on-cpu says, {join_words(sorted(plan.constraints.on_cpu))} need not use the GPU.")
    return tuple(dict.fromkeys(reasons))


def why_skipped(plan: Plan, release: str) -> Skip:
    """Return why the plan does not choose a release that the request allows."""
    if release in plan.excluded_releases:
        reason = plan.excluded_releases[release]
        return Skip(key=reason, text=reason)

    if running := [build for build in plan.ranked if build.torch == release]:
        if hazards := plan.hazards(running[0]):
            return Skip(key=hazards[0], text=f"{hazards[0]}.")
        if plan.needs_override(running[0]) and not plan.needs_override(plan.ranked[0]):
            return Skip(
                key="override", text=f"no build has the card's own target, and {OVERRIDE_VARIABLE} is a last resort."
            )
        if unsuitable := plan.why_unsuitable(running[0], plan.ranked[0]):
            return Skip(key=unsuitable, text=unsuitable)
        if plan.preferences.release:
            return Skip(key="preferred", text=plan.preferences.why_release)
        return Skip(key="", text="")

    rejected = [evaluation for evaluation in plan.rejected if evaluation.build.torch == release]
    if rejected:
        evaluation = closest_rejected(rejected)
        return Skip(key=evaluation.violations[0].cause, text=_first_violation(evaluation))

    kind = "CPU" if plan.is_for_cpu else plan.constraints.variant or KIND_NAMES[wanted_kind(plan.hosts[0], plan.matrix)]
    if plan.constraints.sources == CONDA_SOURCES:
        kind = f"conda {kind}"
    return Skip(key="absent", text=f"no {kind} build is known for {plan.hosts[0].platform}.")


def _first_violation(evaluation: Evaluation) -> str:
    return f"{evaluation.build.label} {evaluation.violations[0].text}."


def _why_it_runs(plan: Plan, build: Build) -> str:
    if build.accelerator.is_cuda and plan.is_for_cpu:
        return "The CPU build could not be had, so this is PyPI's CUDA wheel: larger, and it runs on a CPU too."
    if build.accelerator.is_cuda:
        return _why_cuda_runs(plan, build)
    if any(host.gpus_for(build.accelerator.kind) for host in plan.hosts):
        return _why_other_gpus_run(plan, build)
    if build.platform == "macos-arm64":
        return "On Apple silicon the one build serves both the CPU and the GPU (the mps device)."
    if plan.constraints.variant:
        return f"The {build.variant} build was asked for."
    return "With no NVIDIA GPU to use, the CPU build is enough, and far smaller."


def _why_other_gpus_run(plan: Plan, build: Build) -> str:
    gpus = join_words(f"the {gpu}" for host in plan.hosts for gpu in host.gpus_for(build.accelerator.kind))
    if not build.accelerator.is_rocm:
        return f"{build.label} brings Intel's runtime, and is validated for {gpus}."
    overrides = filter(None, (needed_override(build, host, plan.matrix) for host in plan.hosts))
    how = f"has kernels for {gpus}"
    if override := next(overrides, None):
        how = (
            f"runs on {gpus} as {override.runs_as}, with {OVERRIDE_VARIABLE}={override.version} set in the environment"
        )
    return f"{build.label} brings its own ROCm {build.accelerator.version} and {how}."


def _why_cuda_runs(plan: Plan, build: Build) -> str:
    gpus = []
    drivers_by_version = []
    drivers_by_level = []
    for host in plan.hosts:
        gpus += [f"the {gpu}" for gpu, _ in host.known_gpus]
        if host.driver:
            drivers_by_version.append(f"driver {host.driver}")
        elif host.cuda:
            drivers_by_level.append(f"a CUDA {host.cuda} driver")

    facts = [f"brings its own CUDA {build.cuda}"]
    if build.source == JETSON_INDEX:
        facts = [f"is NVIDIA's own build for JetPack, uses the board's CUDA {build.cuda}"]
        drivers_by_version = drivers_by_level = []
    if gpus:
        facts.append(f"has kernels for {join_words(gpus)}")
    if drivers := drivers_by_version + drivers_by_level:
        facts.append(f"runs on {join_words(drivers)}")
    return f"{build.label} {join_words(facts)}."


def _why_no_newer(plan: Plan, chosen: Build) -> Iterator[str]:
    allowed = allowed_releases(plan.constraints, plan.matrix)
    newer = [release for release in allowed if version_tuple(release) > version_tuple(chosen.torch)]
    if not newer:
        yield _why_newest(plan, chosen.torch)

    skips = {release: why_skipped(plan, release) for release in newer}
    for key, group in groupby(newer, key=lambda release: skips[release].key):
        if not key:
            continue
        first, *rest = group
        releases = f"{first} to {rest[-1]}" if rest else first
        yield f"Not {releases}: {skips[first].text}"


def _why_newest(plan: Plan, release: str) -> str:
    """Explain a release that is the newest which the request allows."""
    date = plan.constraints.as_of
    if date and not is_released_by(release, date, plan.matrix):
        which = "that suits the GPU" if release == plan.constraints.late_release else "that the request allows"
        return f"{release} is later than {date}, and the first release {which}."
    if version_tuple(release) >= version_tuple(plan.matrix.releases[-1]):
        return f"{release} is the newest release known."
    if date:
        return f"{release} is the newest release that the request allows as of {date}."
    return f"{release} is the newest release that the request allows."


def _why_this_variant(plan: Plan, chosen: Build) -> Iterator[str]:
    """Yield why the release's variants with a newer CUDA lost, since one expects them to win."""
    if not chosen.accelerator.is_cuda or plan.is_for_cpu:
        return
    rejected = [evaluation for evaluation in plan.rejected if _is_rival(evaluation.build, chosen)]
    if rejected:
        variants = join_words((evaluation.build.variant for evaluation in rejected), "or")
        yield f"Not {variants}: {_first_violation(closest_rejected(rejected))}"

    outranked = []
    for build in plan.ranked[plan.ranked.index(chosen) :]:
        if not _is_rival(build, chosen):
            continue
        if further_hazards := set(plan.hazards(build)) - set(plan.hazards(chosen)):
            yield f"Not {build.variant}: {min(further_hazards)}."
        else:
            outranked.append(build)
    if outranked:
        yield from _why_outranked(plan, chosen, outranked)


def _is_rival(build: Build, chosen: Build) -> bool:
    """Return whether the build is of the chosen release, with a newer CUDA."""
    if build.torch != chosen.torch:
        return False
    return version_tuple(build.cuda or "0") > version_tuple(chosen.cuda or "0")


def _why_outranked(plan: Plan, chosen: Build, rivals: Sequence[Build]) -> Iterator[str]:
    def has_full_support(build: Build) -> bool:
        return rules.has_full_driver_support(build, plan.hosts, plan.matrix)

    variants = join_words((build.variant for build in reversed(rivals)), "or")
    if reason := plan.why_unsuitable(rivals[0], chosen):
        yield f"Not {variants}: {reason}"
    elif chosen.variant == plan.constraints.preferred_variant:
        yield f"Not {variants}: the request prefers {chosen.variant}."
    elif has_full_support(chosen) and not any(map(has_full_support, rivals)):
        yield f"Not {variants}: the driver supports only {chosen.variant} in full."
    elif chosen.source in WHEEL_SOURCES and plan.matrix.is_on_pypi(chosen, anywhere=True):
        yield f"Not {variants}: {chosen.variant} is this release's default, which other packages are made for."


def _why_this_python(plan: Plan, candidate: Candidate) -> Iterator[str]:
    python = candidate.python
    usual = plan.matrix.usual_python(plan.constraints.as_of)
    if plan.constraints.pythons is not None or python == usual:
        return
    if python == series(plan.preferences.python or ""):
        yield f"Python {python} is kept from the environment's locks."
    elif python in plan.preferences.installed:
        yield f"Python {python} is already installed."
    else:
        yield f"Python {python} is the nearest to {usual} that this build and its companions come for."
