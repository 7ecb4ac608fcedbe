"""Building a wheel from a locked sdist, git commit or directory, for a machine that cannot."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp
from urllib.parse import parse_qs, urldefrag

from envgen.backends.wheels.build_indexes import build_indexes
from envgen.backends.wheels.install import index_variables
from envgen.backends.wheels.sdist import with_usable_cache
from envgen.backends.wheels.uv import run_uv, uv_error
from envgen.errors import InstallFailed, SourceFailed
from envgen.host.pythons import installed_pythons
from envgen.lockfiles.requirements import LockedRequirement
from envgen.project.locks import Lock
from envgen.sources.index_selector import IndexSelector
from envgen.sources.pages import parse_link
from envgen.sources.tags import TargetPython
from envgen.versions import series


def build_wheel(
    entry: LockedRequirement,
    source: Path | None,
    lock: Lock,
    selector: IndexSelector,
    scratch: Path,
) -> Path:
    """Build the entry's wheel under `scratch`, and return its path. `source` is None for a git package."""
    directory = Path(mkdtemp(dir=scratch))
    what = entry.name or str(source)
    target = lock.metadata.target
    selector.downloads.progress.working(f"Building {what}")
    if source is None:
        url, fragment = urldefrag(entry.url or "")
        subdirectory = parse_qs(fragment).get("subdirectory", [""])[0]
        source = _check_out(url, directory / "source") / subdirectory

    pythons = installed_pythons().get(series(target.python), ())
    python = next(iter(pythons), Path(sys.executable))
    arguments = ["build", "--wheel", "--no-sources", "--python", str(python)]
    arguments += ["--out-dir", str(directory / "out")]
    network = selector.sources.network
    with build_indexes(selector, index_variables(selector)) as variables:
        if "UV_DEFAULT_INDEX" not in variables:
            arguments.append("--no-index")
        outcome = with_usable_cache(lambda options: run_uv([*arguments, *options], network, variables), [str(source)])
    if outcome.status:
        problem = f"{what} has no wheel, and cannot be built"
        raise uv_error(outcome, InstallFailed, problem, "Pin a version that has one.")

    path = next((directory / "out").glob("*.whl"))
    link = parse_link(path.name, "")
    if not (link and TargetPython(target.platform, target.python).accepts(link)):
        raise InstallFailed(
            f"{what} has no wheel for {target.platform} and Python {target.python}; a build here is {path.name}.",
            "Make the bundle on a machine of that kind, with that Python, or pin a version that has a wheel.",
        )
    return path


def _check_out(url: str, directory: Path) -> Path:
    """Clone the commit of a `git+` URL into the directory, and return that."""
    repository, _, commit = url.removeprefix("git+").rpartition("@")
    steps = [
        ["clone", "--quiet", "--no-checkout", "--", repository, str(directory)],
        ["-C", str(directory), "checkout", "--quiet", "--detach", commit.lstrip("-")],
        ["-C", str(directory), "submodule", "--quiet", "update", "--init", "--recursive"],
    ]
    for step in steps:
        try:
            result = subprocess.run(
                ["git", *step],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise InstallFailed(f"git is needed for {repository}.", "Install git.") from error
        if result.returncode:
            raise SourceFailed(
                f"{repository} cannot be fetched.\n{result.stderr[-400:]}", "Check that git can clone it."
            )
    return directory
