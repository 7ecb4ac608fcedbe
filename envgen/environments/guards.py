"""Making a later `pip install`, `uv pip install` or `conda install` refuse to swap torch."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from envgen.inventory import Distribution, distributions
from envgen.matrix.loading import load_matrix

CONSTRAINTS_FILE = "envgen-constraints.txt"
#: uv reads no file in an environment, so only activation can tell it.
UV_VARIABLE = "UV_CONSTRAINT"


def constraints_url(prefix: Path) -> str:
    """Return the URL of the constraints file. Both pip and uv split a plain path at its spaces."""
    return (prefix / CONSTRAINTS_FILE).as_uri()


def write_constraints(directory: Path, installed: Iterable[Distribution]) -> None:
    """Write the constraints that pin torch and its companions."""
    family = load_matrix().family
    # `==2.14.1` would also admit 2.14.1+cpu.
    pins = "".join(f"{package.name}==={package.version}\n" for package in sorted(installed) if package.name in family)
    header = (
        "# This build was chosen for the GPU. To change it, run `envgen update` or `envgen create --torch VERSION`.\n"
    )
    (directory / CONSTRAINTS_FILE).write_text(header + pins, encoding="utf-8")


def guard_against_pip(prefix: Path) -> None:
    """Write the constraints, and point pip at them."""
    write_constraints(prefix, distributions(prefix))
    settings = prefix / ("pip.ini" if sys.platform == "win32" else "pip.conf")
    settings.write_text(f"[install]\nconstraint = {constraints_url(prefix)}\n", encoding="ascii")


def pin_in_conda(prefix: Path, specs: Sequence[str]) -> None:
    """Pin these specs for conda and mamba."""
    (prefix / "conda-meta" / "pinned").write_text("".join(f"{spec}\n" for spec in specs), encoding="ascii")
