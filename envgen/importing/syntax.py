"""Parsing a project's Python code, without running it."""

from __future__ import annotations

import ast
import warnings


def parse_python(source: str | bytes) -> ast.Module | None:
    """Return the syntax tree, or None if envgen's own Python cannot read the source."""
    with warnings.catch_warnings():
        # Old code is full of invalid escape sequences.
        warnings.simplefilter("ignore")
        try:
            return ast.parse(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None
