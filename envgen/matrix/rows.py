"""The tables that scanning can add to: what a row must look like, and how rows are merged."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from envgen.accelerator import GFX, Accelerator, parse_accelerator
from envgen.matrix import package_needs
from envgen.matrix.builds import PYPI, Build
from envgen.versions import version_tuple

Row = dict[str, str]
Tables = dict[str, list[Row]]
MEASURED = "measured"
#: Ids in evidence.csv.
WHEEL = "e5"
LISTING = "e6"
METADATA = "e153"
REPODATA = "e162"
HASHES = "e171"
UPLOADS = "e172"

VARIANT = r"cpu|xpu|cu[0-9]{2,3}|rocm[0-9]{1,2}(?:\.[0-9]{1,2}){1,2}"
_RELEASE = r"[0-9]{1,4}(\.[0-9]{1,4}){2}"
_PAIR = r"[0-9]{1,2}\.[0-9]{1,2}"
_PLATFORM = "linux-(x86_64|aarch64)|(windows|macos)-(x86_64|arm64)"
#: A final release or a post-release, in its normal form.
PACKAGE_VERSION = r"(0|[1-9][0-9]{0,7})(\.(0|[1-9][0-9]{0,7})){0,5}(\.post[0-9]{1,8})?"
_CUDA = r"([0-9]{1,2}(\.[0-9]{1,2})?)?"
_LIBRARY = r"[A-Za-z][A-Za-z0-9_.-]{0,60}"
_TORCH_LIMIT = f"(>=|<|!=){_RELEASE}"
_SOURCED = {
    "confidence": "measured|sourced|inferred|recalled",
    "evidence": r"e[0-9]{1,4}( e[0-9]{1,4})*",
}


def _list_of(pattern: str) -> str:
    """Return a pattern for any number of matches of `pattern`, separated by spaces."""
    return f"(({pattern})( ({pattern}))*)?"


#: Values go into requirements, paths and commands, so an imported row may hold nothing else.
COLUMNS = {
    "builds": {
        "torch": _RELEASE,
        "variant": VARIANT,
        "platform": _PLATFORM,
        "source": "pypi|pytorch-index|amd-index|jetson-index|pytorch-channel|conda-forge",
        "tagged": "yes|no",
        "sass": f"{_list_of(_PAIR)}|{_list_of(GFX)}",
        "ptx": _list_of(_PAIR),
        "python_min": _PAIR,
        "python_max": _PAIR,
        "glibc": f"({_PAIR})?",
        "macos": f"({_PAIR})?",
        "assumed": _list_of("[a-z]{1,20}"),
        **_SOURCED,
    },
    "companions": {
        "torch": _RELEASE,
        "package": "torchvision|torchaudio",
        "version": _RELEASE,
        "variants": _list_of(f"!?({VARIANT})"),
        "variant_free": "yes|no",
        "pypi_gaps": _list_of(f"({_PLATFORM})(:{_PAIR})?"),
        **_SOURCED,
    },
    "pypi-wheels": {
        "torch": _RELEASE,
        "platform": _PLATFORM,
        "variant": VARIANT,
        "sha256": _list_of("[0-9a-f]{16}"),
        **_SOURCED,
    },
    "releases": {"torch": _RELEASE, "date": "[0-9]{4}-[0-9]{2}-[0-9]{2}", **_SOURCED},
    "pythons": {"python": _PAIR, "default": "no", "avoid": "", "usual_from": ""},
    package_needs.TABLE: {
        "package": "[a-z0-9][a-z0-9-]{0,99}",
        "platform": _PLATFORM,
        "versions": f"{PACKAGE_VERSION}( {PACKAGE_VERSION})*",
        "for_cuda": _CUDA,
        "sass": _list_of(f"{_PAIR}[af]?"),
        "ptx": _list_of(f"{_PAIR}[af]?"),
        "cuda": _CUDA,
        "links": _list_of(_LIBRARY),
        "loads": _list_of(_LIBRARY),
        "links_torch_cuda": "yes|no",
        "torch": f"({_TORCH_LIMIT}(,{_TORCH_LIMIT})*)?",
        "finds_nvidia_wheels": "yes|no",
        **_SOURCED,
    },
}
_KEYS = {
    "builds": ("torch", "platform", "source", "variant"),
    "companions": ("torch", "package", "version"),
    "pypi-wheels": ("torch", "platform"),
    "releases": ("torch",),
    "pythons": ("python",),
}


def row_key(table: str, row: Row) -> tuple[str, ...]:
    """Return the values that identify a row within its table."""
    key = tuple(row[column] for column in _KEYS[table])
    if table == "builds" and row["source"] == PYPI:
        # PyPI has one variant for each release and platform.
        return key[:-1]
    return key


def find_invalid_row(tables: Mapping[str, Sequence[Row]]) -> str | None:
    """Describe the first invalid row, or return None if all are valid."""
    for table, rows in tables.items():
        for row in rows:
            if problem := _row_problem(table, row):
                return problem
    return None


def _row_problem(table: str, row: Row) -> str | None:
    columns = COLUMNS.get(table)
    if not columns or row.keys() != columns.keys():
        return f"a row of {table[:40]!r} has other columns than that table"
    for column, pattern in columns.items():
        if not re.fullmatch(pattern, row[column]):
            return f"a row of {table} has the {column} {row[column][:40]!r}"
    if table == "builds" and not _suits_variant(row["sass"], parse_accelerator(row["variant"])):
        return f"the GPU architectures of {row['torch']}+{row['variant']} do not suit its variant"
    return None


def _suits_variant(architectures: str, accelerator: Accelerator) -> bool:
    if accelerator.is_cuda:
        return architectures[:1].isdecimal()
    return not architectures or (accelerator.is_rocm and architectures.startswith("gfx"))


def merge_tables(
    tables: Mapping[str, Sequence[Row]],
    new: Mapping[str, Sequence[Row]],
    replacing: bool = True,
) -> Tables:
    """Return the tables with the new rows added, each after the other rows of its release.

    With `replacing`, a new row takes the place of the row with the same key. Without, it is dropped.
    """
    result = {table: list(rows) for table, rows in tables.items()}
    for table, new_rows in new.items():
        # A discovered Python has only its name, and must not replace the default's row.
        may_replace = replacing and table != "pythons"
        result[table] = _merge_rows(table, result.get(table, []), new_rows, may_replace)
    return result


def _merge_rows(table: str, old_rows: list[Row], new_rows: Sequence[Row], replacing: bool) -> list[Row]:
    if table == package_needs.TABLE:
        return package_needs.merge_needs(old_rows, new_rows, replacing)
    rows = list(old_rows)
    positions: dict[tuple[str, ...], int] = {}
    for position, row in enumerate(rows):
        positions.setdefault(row_key(table, row), position)

    new_by_key = {row_key(table, row): row for row in new_rows}
    for key, row in new_by_key.items():
        if key not in positions:
            rows.append(row)
        elif replacing:
            # An overlay of the first release has ROCm builds without their targets.
            lacks_targets = table == "builds" and row["variant"].startswith("rocm") and not row["sass"]
            rows[positions[key]] = {**row, "sass": rows[positions[key]]["sass"]} if lacks_targets else row

    version_column = _KEYS[table][0]
    return sorted(rows, key=lambda row: version_tuple(row[version_column]))


def build_of(row: Row) -> Build:
    """Return the build that a row of builds.csv describes. For ROCm, its `sass` column has the gfx targets."""
    is_rocm = row["variant"].startswith("rocm")
    return Build(
        torch=row["torch"],
        variant=row["variant"],
        platform=row["platform"],
        source=row["source"],
        python_min=row["python_min"],
        python_max=row["python_max"],
        tagged=row["tagged"] == "yes",
        sass=() if is_rocm else tuple(row["sass"].split()),
        gfx=tuple(row["sass"].split()) if is_rocm else (),
        ptx=tuple(row["ptx"].split()),
        glibc=row["glibc"] or None,
        macos=row["macos"] or None,
        confidence=row["confidence"],
    )


def build_row(build: Build, evidence: str, assumed: Iterable[str] = ()) -> Row:
    """Return the row of builds.csv for a build. `assumed` names the facts that were not read."""
    return {
        "torch": build.torch,
        "variant": build.variant,
        "platform": build.platform,
        "source": build.source,
        "tagged": "yes" if build.tagged else "no",
        "sass": " ".join(build.sass or build.gfx),
        "ptx": " ".join(build.ptx),
        "python_min": build.python_min,
        "python_max": build.python_max,
        "glibc": build.glibc or "",
        "macos": build.macos or "",
        "confidence": build.confidence,
        "assumed": " ".join(assumed),
        "evidence": evidence,
    }


def with_pythons(row: Row, *pythons: str) -> Row:
    """Return a build's row, with its range of Pythons widened to include these."""
    ends = sorted([row["python_min"], row["python_max"], *pythons], key=version_tuple)
    return {**row, "python_min": ends[0], "python_max": ends[-1]}


def companion_row(
    torch: str,
    package: str,
    version: str,
    variants: Iterable[str],
    gaps: Iterable[str] = (),
) -> Row:
    """Return the row of companions.csv for a pairing that was read from a wheel's metadata."""
    return {
        "torch": torch,
        "package": package,
        "version": version,
        "variants": " ".join(variants),
        "variant_free": "no",
        "pypi_gaps": " ".join(gaps),
        "confidence": MEASURED,
        "evidence": METADATA,
    }


def python_row(python: str) -> Row:
    """Return the row of pythons.csv for a newly discovered Python series."""
    return {"python": python, "default": "no", "avoid": "", "usual_from": ""}
