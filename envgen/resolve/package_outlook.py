"""What the packages' GPU code means for a chosen build, as far as it is known without the network."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from envgen.host.model import Host
from envgen.matrix.builds import Build
from envgen.matrix.tables import Matrix
from envgen.native.model import Needs
from envgen.resolve import known_needs, rules
from envgen.resolve.package_refusal import refuse_release
from envgen.resolve.package_rules import code_for, may_need_ptx
from envgen.resolve.plan import Plan
from envgen.resolve.ranking import rank
from envgen.resolve.target import Target
from envgen.text import join_words


def with_outlook(target: Target, plan: Plan) -> Target:
    """Return the target with what locking is likely to do for the measured packages.

    Raise NoBuild if one of them is pinned to a release that does not fit.
    """
    build, hosts, matrix = plan.ranked[0], plan.hosts, plan.matrix
    reasons = []
    doubts = []
    releases = []
    for package in plan.constraints.known if known_needs.is_judged(build) else ():
        needs, fit = known_needs.best_release(package, build, hosts, matrix)
        if fit.violations and not package.is_sample:
            raise refuse_release(needs, build, hosts, matrix)
        if fit.violations:
            doubts.append(
                f"{needs.name} {needs.version} {fit.violations[0].text}. "
                "Locking looks for another release, and fails if none fits."
            )
            continue
        if fit.needs_second_cuda:
            libraries = join_words(library.row.library for library in fit.libraries)
            reasons.append(f"{needs.name} needs {libraries} of CUDA {fit.libraries[0].row.major}, which locking adds.")
        releases.append(needs)
    warnings = (*doubts, *ptx_warnings(releases, build, hosts, matrix))
    return replace(target, reasons=(*target.reasons, *reasons), warnings=(*target.warnings, *warnings))


def ptx_warnings(packages: Iterable[Needs], build: Build, hosts: Sequence[Host], matrix: Matrix) -> Iterator[str]:
    """Yield a warning for each package that minor-version compatibility may not be enough for.

    It covers machine code, and so torch's own kernels and those that Triton compiles. It does not cover PTX.
    """
    for needs in packages:
        code = code_for(needs, build, matrix)
        affected = [host for host in hosts if may_need_ptx(needs, build, host, matrix)]
        if not (code and affected):
            continue
        warning = (
            f"The driver is older than the CUDA {code.cuda} of {needs.name} {needs.version}, so this relies on "
            "minor-version compatibility, and kernels that it has only as PTX will fail."
        )
        if set(affected) != set(hosts):
            warning = f"For {'; '.join(map(str, affected))}: {warning}"
        if drivers := matrix.driver_needs(code.cuda or "", affected[0].driver_os):
            warning += f" Driver {drivers.full} or newer runs them."
        if full := _newest_with_full_support(build, hosts, matrix):
            warning += f" The newest torch that this driver supports in full is {full.label}."
        yield warning


def _newest_with_full_support(chosen: Build, hosts: Sequence[Host], matrix: Matrix) -> Build | None:
    builds = []
    for build in filter(known_needs.is_judged, matrix.builds(chosen.platform)):
        runs = not any(rules.violations(build, host, matrix) for host in hosts)
        if runs and rules.has_full_driver_support(build, hosts, matrix):
            builds.append(build)
    best = max(builds, key=lambda build: rank(build, hosts, matrix), default=None)
    return None if best is None or best.label == chosen.label else best
