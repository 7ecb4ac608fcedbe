"""Joining the parts in templates/ into the verification script, which must be one file.

The parts are modules so that linters can check them. In the script they share one namespace, so no two may
define the same name.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from functools import cache

from envgen.system.paths import shipped

#: In the order in which they are pasted. A part imports only from those before it.
PARTS = (
    "verify_base",
    "verify_devices",
    "verify_driver",
    "verify_checks",
    "verify_toolkit",
    "verify_metadata",
    "verify_modules",
    "verify_packages",
    "verify_kernels",
    "verify_onnx",
    "verify_ctranslate2",
    "verify_frameworks",
    "verify_media",
    "verify_compile",
    "verify_uses",
    "verify_scope",
    "verify_hints",
    "verify_results",
    "verify_worker",
    "verify_supervisor",
    "verify_use_worker",
    "verify_use_supervisor",
    "verify_smoke",
    "verify",
)
_Import = ast.Import | ast.ImportFrom


@cache
def spliced_script() -> str:
    """Return the last part's docstring, the imports of all parts, and the code of each in turn."""
    imports: list[_Import] = []
    titles: list[str | None] = []
    bodies = []
    for part in PARTS:
        source = (shipped("templates") / f"{part}.py").read_text("ascii")
        # The docstring and the imports come before the first two blank lines. Parsing the rest would slow each run.
        module = ast.parse(source.partition("\n\n\n")[0])
        own_imports = [node for node in module.body if isinstance(node, _Import)]
        imports += own_imports
        titles.append(ast.get_docstring(module))
        bodies.append("\n".join(source.splitlines()[own_imports[-1].end_lineno :]).strip())

    sections = [f'"""{titles[-1]}\n"""\n\n{_merged_imports(imports)}']
    titles[-1] = "The command line."
    for title, body in zip(titles, bodies, strict=True):
        sections += [f"# ---- {title}", body]
    return "\n\n\n".join(sections) + "\n"


def _merged_imports(imports: list[_Import]) -> str:
    """Return one import statement for each module, leaving out the parts themselves."""
    modules: set[str] = set()
    names_by_module: dict[str, set[str]] = defaultdict(set)
    for node in imports:
        names = {alias.name for alias in node.names}
        if isinstance(node, ast.Import):
            modules |= names
        elif node.module and node.module not in PARTS:
            names_by_module[node.module] |= names

    lines = [f"import {module}" for module in sorted(modules)]
    for module, names in sorted(names_by_module.items()):
        lines.append(f"from {module} import {', '.join(sorted(names))}")
    return "\n".join(lines)
