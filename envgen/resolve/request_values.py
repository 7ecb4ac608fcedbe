"""Parsing the single values of a request: a date, a version range, an accelerator, a Python."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import date

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from envgen.errors import BadInput
from envgen.matrix.builds import ANY_ROCM
from envgen.matrix.tables import Matrix
from envgen.resolve.packages import MAX_LENGTH
from envgen.text import join_words
from envgen.versions import is_dotted, series, version_tuple

AUTO = "auto"


def parse_date(text: str) -> str:
    """Return the date as YYYY-MM-DD. The year must come first, since 01/02/2024 is ambiguous."""
    match = re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T ].*)?", text, re.ASCII)
    if match:
        year, month, day = map(int, match.groups())
        with suppress(ValueError):
            return date(year, month, day).isoformat()
    raise BadInput(
        f"{text[:40]!r} is not a date for as-of.",
        "Write the year, month and day, as in 2022-06-01.",
    )


def parse_version_range(text: str, name: str, examples: str) -> tuple[SpecifierSet, str]:
    """Return a range of versions of `name`, and the local tag written after it, or else `auto`."""
    remedy = f"Write it like {examples}."
    if len(text) > MAX_LENGTH:
        raise BadInput(f"The version of {name} is longer than {MAX_LENGTH} characters.", remedy)
    local_tag = re.search(r"\+([\w.]+)", text)
    specifier = re.sub(r"\+[\w.]+", "", text).strip()
    if is_dotted(specifier, 1, 2):
        specifier = f"=={specifier}.*"
    elif re.fullmatch(r"[0-9.*]+", specifier):
        specifier = f"=={specifier}"
    try:
        if not text.isprintable() or not text.isascii():
            raise InvalidSpecifier
        return SpecifierSet(specifier), local_tag[1] if local_tag else AUTO
    except InvalidSpecifier as error:
        raise BadInput(f"{text[:80]!r} is not a version of {name}.", remedy) from error


def parse_variant(text: str, matrix: Matrix) -> str | None:
    """Return the variant that an accelerator names, as cu126 for `CUDA 12.6`, or None for auto."""
    name = text.strip().lower()
    if name == AUTO:
        return None
    if level := re.fullmatch(r"(?:cu|cuda)?[ -]?(\d\d?)\.?(\d)", name):
        name = f"cu{level[1]}{level[2]}"
    name = re.sub(r"^rocm[ -]", "rocm", name)
    if name in (*matrix.variants, ANY_ROCM):
        return name

    prefix = "ro" if name.startswith("ro") else "cu"
    similar = [variant for variant in reversed(matrix.variants) if variant.startswith(prefix)]
    examples = join_words(similar[:8], "or")
    raise BadInput(
        f"PyTorch has no builds for the accelerator {text[:40]!r}.",
        f"Use auto, cpu, rocm or a variant such as {examples}. `envgen matrix update` finds new ones.",
    )


def parse_pythons(text: str | None, matrix: Matrix) -> tuple[tuple[str, ...] | None, str | None]:
    """Return the allowed Python series, or None for any; and the patch release, if one is named."""
    if not text:
        return None, None
    text = text.strip()
    version = text.removeprefix("==")
    patch = version if is_dotted(version, 3, 3) else None
    range_text = series(patch) if patch else text
    specifier, _ = parse_version_range(range_text, "Python", "3.12, 3.12.4 or '>=3.10'")

    allowed = tuple(python for python in matrix.pythons if _allows_series(specifier, python))
    newest = matrix.pythons[-1]
    is_too_new = is_dotted(text, 2, 3) and version_tuple(series(text)) > version_tuple(newest)
    if allowed or is_too_new:
        return allowed, patch
    hint = f' Did you mean "{text}0"?' if f"{text}0" in matrix.pythons else ""
    raise BadInput(
        f"envgen makes no environments for Python {text}.{hint}",
        f"Choose one from {matrix.pythons[0]} to {newest}, or leave it out.",
    )


def _allows_series(specifier: SpecifierSet, python: str) -> bool:
    """Return whether the range holds the series' first release or a very late one."""
    return any(specifier.filter((python, f"{python}.99")))
