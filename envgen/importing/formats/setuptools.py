"""setup.cfg, and what a setup.py says in literals. Nothing is run."""

from __future__ import annotations

import ast
import configparser
import re
from collections.abc import Mapping

from envgen.errors import BadInput
from envgen.importing.formats.requirements import RequirementsReader, is_file
from envgen.importing.model import Contents, FileFormat, Line, NoDependencies, OptionalSets
from envgen.importing.syntax import parse_python
from envgen.text import join_words

_SCRIPT = re.compile(r"^[ \t]*(from setuptools[ .]|import setuptools|from distutils)", re.M)
#: No TOML file has these tables, or leaves such values unquoted.
_CONFIG = re.compile(r"^\[(options(\.\w+)?|metadata|flake8|isort|bdist_wheel|tool:pytest)\]\s*$", re.M | re.I)
_MAX_DEPTH = 20


def _read_config(contents: Contents, text: str, optional: OptionalSets) -> None:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(text)
    except configparser.Error as error:
        problem = str(error).splitlines()[-1].strip()
        raise BadInput(f"{contents.origin} is not a valid setup.cfg: {problem[:200]}.", "Correct it.") from error
    sections = {name.lower(): dict(parser[name]) for name in parser.sections()}
    options = {key.replace("-", "_"): value for key, value in sections.get("options", {}).items()}
    if "install_requires" not in options:
        raise NoDependencies(f"{contents.origin} has no install_requires.", "Name the project's directory instead.")

    def entries(value: str) -> list[str]:
        if value.strip().startswith("file:"):
            return [f"-r {name.strip()}" for name in value.strip().removeprefix("file:").split(",")]
        # On one line, setuptools separates requirements with semicolons.
        return value.splitlines() if "\n" in value else re.split(r";(?!\s*(?:python|sys|platform|os)_)", value)

    extras = {name: entries(value) for name, value in sections.get("options.extras_require", {}).items()}
    contents.name = sections.get("metadata", {}).get("name")
    _add(contents, entries(options["install_requires"]), extras, options.get("python_requires"), optional)


def _read_script(contents: Contents, text: str, optional: OptionalSets) -> None:
    path = contents.origin
    tree = parse_python(text)
    if tree is None:
        raise BadInput(f"{path} is not a program for today's Python.", "Import the project's requirements.txt.")
    literals = _Literals(tree)
    arguments = {
        keyword.arg: keyword.value
        for call in ast.walk(tree)
        if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] == "setup"
        for keyword in call.keywords
    }
    if "install_requires" not in arguments:
        raise NoDependencies(f"{path} has no install_requires.", "Name the project's directory instead.")

    requirements = _as_lines(literals.value(arguments["install_requires"]))
    if requirements is None:
        files = [name for name in re.findall(r"[\w./-]*requirements[\w./-]*\.txt", text) if is_file(path.parent / name)]
        if not files:
            raise BadInput(
                f"{path} computes its install_requires, and importing runs no program.",
                "Install its directory: envgen create --name NAME ./DIRECTORY",
            )
        requirements = [f"-r {min(files, key=len)}"]
    extras = {}
    if isinstance(table := literals.value(arguments.get("extras_require")), dict):
        extras = {name: lines for name, value in table.items() if (lines := _as_lines(value)) is not None}
    name, python = (literals.value(arguments.get(key)) for key in ("name", "python_requires"))
    contents.name = name if isinstance(name, str) else None
    _add(contents, requirements, extras, python if isinstance(python, str) else None, optional)


class _Literals:
    """Evaluates text, lists, tables, their sums, and the names that are bound to one of these just once."""

    def __init__(self, tree: ast.Module) -> None:
        self._values: dict[str, ast.expr] = {}
        self._steps = 0
        bound: set[str] = set()
        changed: set[str] = set()
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                (changed if node.id in bound else bound).add(node.id)
            elif isinstance(node, ast.Attribute) and node.attr in ("append", "extend", "insert", "remove", "update"):
                changed.add(ast.unparse(node.value))
            elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                self._values[ast.unparse(target)] = node.value
        for name in changed:
            self._values.pop(name, None)

    def value(self, node: ast.expr | None, depth: int = 0) -> object:
        """Return the node's value, or None if only running the program would tell."""
        self._steps += 1
        if depth > _MAX_DEPTH or self._steps > 100_000:
            return None
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return self.value(self._values.get(node.id), depth + 1)
        if isinstance(node, ast.List | ast.Tuple | ast.Set):
            return [self.value(item, depth + 1) for item in node.elts]
        if isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            return {str(self.value(key, depth + 1)): self.value(value, depth + 1) for key, value in pairs}
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            left, right = self.value(node.left, depth + 1), self.value(node.right, depth + 1)
            return left + right if isinstance(left, list) and isinstance(right, list) else None
        return None


def _as_lines(value: object) -> list[str] | None:
    if isinstance(value, str):
        return value.splitlines()
    return value if isinstance(value, list) and all(isinstance(item, str) for item in value) else None


def _add(
    contents: Contents,
    requirements: list[str],
    extras: Mapping[str, list[str]],
    python: str | None,
    optional: OptionalSets,
) -> None:
    path = contents.origin
    contents.lists_dependencies = True
    if python:
        contents.python = Line(f"python_requires = {python}", path), python
    chosen = [name.strip() for name in ",".join((*optional.extras, *optional.groups)).split(",") if name.strip()]
    if unknown := [name for name in chosen if name not in extras]:
        raise BadInput(f"{path} has no extra {unknown[0][:80]!r}.", f"It has {join_words(extras) or 'none'}.")

    reader = RequirementsReader(contents)
    for text in (*requirements, *(text for name in chosen for text in extras[name])):
        reader.read_line(Line(text.strip(), path))
    for name in sorted(extras.keys() - chosen):
        contents.note(Line(f"extra {name}", path), "left out", "not chosen; --extra takes it")
    if contents.name:
        contents.note(Line(contents.name, path), "left out", "the project itself; `envgen add DIRECTORY` installs it")


SCRIPT_FORMAT = FileFormat(
    description="a setup.py", recognizes=lambda text: bool(_SCRIPT.search(text)), read=_read_script, is_project=True
)
CONFIG_FORMAT = FileFormat(
    description="a setup.cfg",
    recognizes=lambda text: bool(_CONFIG.search(text)) and not re.search(r"^\[(project|tool\.)", text, re.M),
    read=_read_config,
    is_project=True,
)
