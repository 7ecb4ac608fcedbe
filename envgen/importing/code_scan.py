"""Finding what a project's own code imports and uses, by reading it.

The scan starts from the scripts and packages at the top of the project, and follows their imports. So it leaves out
the tests, and the parts that nothing uses.
"""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from envgen.importing.model import Contents, Line
from envgen.importing.syntax import parse_python
from envgen.matrix.loading import load_matrix
from envgen.resolve.names import packages_with

MAX_FILES = 500
_MAX_FILE_BYTES = 2**20
_MAX_DIRECTORIES = 2000
_NOT_ENTRY_POINTS = ("setup", "conftest", "noxfile", "test", "tests", "docs", "examples", "third_party")


def scan_code(contents: Contents, root: Path) -> None:
    """Record the modules of other packages that the code always imports, and the names that only some releases have."""
    bases = [root, root / "src", root / "scripts"]
    own_names = _own_names(root)
    watched = {name for row in load_matrix().api_changes for name in row.names.split()}
    waiting = list(_entry_points(bases))
    seen = set(waiting)
    for path in islice(waiting, MAX_FILES):
        tree = _parse(path)
        if tree is None:
            continue
        for name, level, number in _imports(tree):
            files = _own_files(name, [path.parents[level - 1]] if 0 < level <= len(path.parents) else bases)
            waiting += [file for file in files if file not in seen]
            seen.update(files)
            top = name.partition(".")[0]
            # Scripts extend their path in ways that cannot be followed, so an unknown name may be anywhere.
            is_own = level or files or (top in own_names and not packages_with(name) and top != "torch")
            if not is_own and top not in sys.stdlib_module_names and name.isascii():
                contents.imports.setdefault(name, Line(name, path, number))
        for name, number in _used_names(tree):
            if name in watched:
                contents.used_names.setdefault(name, Line(name, path, number))


def _entry_points(bases: list[Path]) -> Iterator[Path]:
    for base in bases:
        for path in (*sorted(base.glob("*.py")), *sorted(base.glob("*/__init__.py"))):
            name = path.parent.name if path.name == "__init__.py" else path.stem
            is_test = name.startswith("test_") or name.endswith("_test")
            # test.py is where a paper's code evaluates its model.
            if path.name == "test.py" or not (is_test or name in _NOT_ENTRY_POINTS or name.startswith(".")):
                yield path


def _own_names(root: Path) -> set[str]:
    """Return the name of every directory and module of the project, at any depth."""
    names: set[str] = set()
    for directory, subdirectories, files in islice(os.walk(root), _MAX_DIRECTORIES):
        is_environment = "pyvenv.cfg" in files or "conda-meta" in subdirectories
        if is_environment and directory != str(root):
            subdirectories.clear()
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        names.update(subdirectories, (name.partition(".")[0] for name in files if name.endswith((".py", ".pyx"))))
    return names


def _parse(path: Path) -> ast.Module | None:
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= _MAX_FILE_BYTES:
            return parse_python(path.read_bytes())
    return None


def _imports(tree: ast.Module) -> Iterator[tuple[str, int, int]]:
    """Yield the dotted name, the level and the line of each import that is outside any `if`, `try` or function."""
    for node in tree.body:
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0, node.lineno) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                name = ".".join(part for part in (node.module, alias.name) if part and part != "*")
                yield name, node.level, node.lineno


def _own_files(name: str, bases: list[Path]) -> list[Path]:
    """Return the project's files that importing the name runs."""
    for base in bases:
        parts = [part for part in name.split(".") if len(part) < 200]
        stems = [base.joinpath(*parts[: count + 1]) for count in range(len(parts))]
        files = [file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py")) if file.is_file()]
        if files:
            return files
    return []


def _used_names(tree: ast.Module) -> Iterator[tuple[str, int]]:
    """Yield each imported name with its parents, and each attribute of one, unless an `if` or a `try` may guard it."""
    aliases = {}
    for node in tree.body:
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                aliases[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom) and not node.level:
            aliases |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
    for name, level, number in _imports(tree):
        parts = [] if level else name.split(".")
        yield from ((".".join(parts[: count + 1]), number) for count in range(len(parts)))

    waiting: list[ast.AST] = [tree]
    while waiting:
        part = waiting.pop()
        if isinstance(part, ast.Attribute) and isinstance(part.value, ast.Name) and part.value.id in aliases:
            if isinstance(part.ctx, ast.Load):
                yield f"{aliases[part.value.id]}.{part.attr}", part.lineno
        elif not _may_guard(part):
            waiting += ast.iter_child_nodes(part)


def _may_guard(node: ast.AST) -> bool:
    if isinstance(node, ast.If | ast.IfExp):
        words = [getattr(part, "id", "") + getattr(part, "attr", "") for part in ast.walk(node.test)]
        return any("version" in word.lower() or word == "hasattr" for word in words)
    return isinstance(node, ast.Try)
