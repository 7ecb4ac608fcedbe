"""Working out, from a package's installed files, which modules its users import."""

import csv
import importlib.util
import json
import re
import sys
from pathlib import Path
from typing import List, Optional, Set, Tuple

from verify_base import Mismatch, Reason, Skipped
from verify_metadata import Distributions, Package, direct_url_text, distribution_name, normalize, read_or_empty

# What careless packaging leaves at the top of site-packages.
JUNK_MODULES = (
    r"_.*|(.*_)?(tests?|testing)|test_.*|docs?|examples?|demos?|samples?|benchmarks?|scripts?|tools"
    r"|bin|build|setup|conftest|notebooks?|tutorials?|share|include|third_?party|sitecustomize"
)
# libfoo.so is a library for the linker, and no module.
MODULE_FILE = r"(\w+)\.py|(?!lib\w*\.so)(\w+)(?:\.[\w-]+)?\.(?:so|pyd)"
MAX_MODULES = 8


def modules_of(package: Package, name: Optional[str], distributions: Distributions) -> List[str]:
    """Return the modules to import for a package. `name` is that of its distribution, if any."""
    files = None
    if package.get("conda"):
        files = conda_files(package["conda"])
    if name and not files:
        files = wheel_files(distributions[name])
    if files is not None:
        return public_modules(files, name or package["name"])

    if package.get("origin"):
        raise Skipped("no installed package says that it came from there")
    error_type = Skipped if package.get("optional") or package.get("dev") else Mismatch
    raise error_type("it is not installed", Reason.NOT_INSTALLED)


def conda_files(name: str, follow_dependencies: bool = True) -> Optional[List[str]]:
    """Return a conda package's files in site-packages, or None if conda did not install it."""
    for path in Path(sys.prefix, "conda-meta").glob("*-*-*.json"):
        if normalize(path.stem.rsplit("-", 2)[0]) != normalize(name):
            continue
        record = json.loads(read_or_empty(path))
        files = []
        for file in record.get("files", ()):
            relative = file.replace("\\", "/").partition("site-packages/")[2]
            if relative:
                files.append(relative)
        if follow_dependencies and not files:
            # matplotlib and opencv are empty, and depend on matplotlib-base and py-opencv.
            for spec in record.get("depends", ()):
                dependency = spec.split()[0]
                if name in dependency:
                    files += conda_files(dependency, follow_dependencies=False) or []
        return files
    return None


def wheel_files(info: Path) -> List[str]:
    """Return a distribution's files, relative to the directory that they are imported from."""
    rows = csv.reader(read_or_empty(info / "RECORD").splitlines())
    recorded = [row[0] for row in rows if row]
    if recorded and '"editable"' not in direct_url_text(info):
        return recorded

    # An editable install lists only its pointer to the source, and an egg lists nothing.
    names = read_or_empty(info / "top_level.txt").split()
    if not names:
        names = [*packages_behind_pth_files(info.parent, recorded), distribution_name(info)]
    files = []
    for name in filter(str.isidentifier, names):
        files += importable_files(name)
    return files


def packages_behind_pth_files(site_packages: Path, files: List[str]) -> List[str]:
    """Return the top-level packages of the directories that the .pth files among `files` name."""
    directories = []
    for file in files:
        if not file.endswith(".pth"):
            continue
        for line in read_or_empty(site_packages / file).splitlines():
            if line and not line.startswith(("import ", "#")):
                directories.append(site_packages / line)

    packages = []
    namespaces = []
    for directory in directories:
        packages += [path.parent.name for path in directory.glob("*/__init__.py")]
        if not packages:
            namespaces += [path.parents[1].name for path in directory.glob("*/*/__init__.py")]
    return packages or namespaces


def importable_files(name: str) -> List[str]:
    """Return a top-level module's file, or its __init__.py files as deep as namespaces go."""
    spec = importlib.util.find_spec(name)
    if not spec:
        return []
    if spec.submodule_search_locations is None:
        return [name + ".py"]
    files = []
    for directory in map(Path, spec.submodule_search_locations):
        for depth in range(3):
            for path in directory.glob("*/" * depth + "__init__.py"):
                files.append("/".join([name, *path.relative_to(directory).parts]))
    return files


def packages_and_modules(files: List[str]) -> Tuple[Set[str], Set[str]]:
    """Return the dotted names of the packages, and of the other modules, that the files make."""
    packages = set()
    modules = set()
    for file in files:
        *directories, filename = file.split("/")
        match = re.fullmatch(MODULE_FILE, filename)
        if not match:
            continue
        stem = match.group(1) or match.group(2)
        if not all(map(str.isidentifier, [*directories, stem])):
            continue
        if stem == "__init__":
            packages.add(".".join(directories))
        else:
            modules.add(".".join([*directories, stem]))
    return packages, modules


def public_modules(files: List[str], name: str) -> List[str]:
    """Return what a user of the distribution `name` would import.

    Importing a namespace proves nothing, so the packages inside it are returned.
    """
    packages, modules = packages_and_modules(files)

    def letters(text: str) -> str:
        return normalize(text).replace("-", "")

    def is_outermost(module: str) -> bool:
        parts = module.split(".")
        if any(re.fullmatch(JUNK_MODULES, part) for part in parts):
            return False
        return not any(".".join(parts[:count]) in packages for count in range(1, len(parts)))

    def resembles_name(module: str) -> bool:
        return letters(module) in letters(name) or letters(name) in letters(module)

    namesakes = [module for module in packages | modules if letters(module) == letters(name)]
    if namesakes:
        return [min(namesakes, key=len)]
    # Beside a package, a loose file is more often a script than a module.
    outermost = sorted(filter(is_outermost, packages)) or sorted(filter(is_outermost, modules))
    similar = list(filter(resembles_name, outermost))
    return (similar or outermost)[:MAX_MODULES]
