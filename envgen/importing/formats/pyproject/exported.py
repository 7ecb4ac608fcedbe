"""Telling what `export uv` has written into a pyproject.toml from the project's own lines, by its markers."""

from __future__ import annotations

import re

_PLATFORM = r"sys_platform == '\w+' and platform_machine == '\w+'"
_PYTHONS = r" and python_version >= '[\d.]+' and python_version <= '[\d.]+'"
#: 0.1.0 wrote this for every locked package, and narrowed the project's `environments` to it.
_ONE_PYTHON = r" and python_version == '[\d.]+'"
_ELSEWHERE = r"\(sys_platform != '\w+' or platform_machine != '\w+'\)"


def is_exported_marker(marker: str) -> bool:
    return bool(re.fullmatch(f"{_PLATFORM}{_PYTHONS}|{_ELSEWHERE}( and {_ELSEWHERE})*", marker))


def is_exported_line(requirement: str) -> bool:
    return is_exported_marker(requirement.partition(";")[2].strip())


def is_exported_source_marker(marker: str) -> bool:
    return bool(re.fullmatch(f"{_PLATFORM}({_PYTHONS})?", marker))


def is_exported_environment(marker: str) -> bool:
    return bool(re.fullmatch(_PLATFORM + _ONE_PYTHON, marker))
