"""What the user asks for."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from envgen.matrix.builds import CONDA_SOURCES, WHEEL_SOURCES
from envgen.resolve.conda_specs import spec_name
from envgen.resolve.packages import normalise, parse_package
from envgen.resolve.request_values import AUTO as AUTO
from envgen.resolve.request_values import (
    parse_date,
)

STARTER_PACKAGES = ("torchvision", "numpy")
#: Whose builds each backend installs.
BACKEND_SOURCES: dict[str, tuple[str, ...]] = {
    "pip": WHEEL_SOURCES,
    "conda-pip": WHEEL_SOURCES,
    "conda": CONDA_SOURCES,
}


class Request(Struct, frozen=True, rename="kebab", forbid_unknown_fields=True):
    """The content of envgen.toml."""

    #: Empty until the first run records it.
    backend: str = ""
    python: str | None = None
    torch: str | None = None
    accelerator: str = AUTO
    packages: tuple[str, ...] = ()
    conda_packages: tuple[str, ...] = ()
    mirrors: tuple[str, ...] = ()
    #: Whether to add an nvcc and headers that match torch's CUDA.
    toolkit: bool = False
    #: A date, as 2022-06-01. Everything is resolved as it stood at the end of that day.
    as_of: str | None = None
    #: `git` or `pins`, if envgen has taken the date from there. Such a date gives way to the GPU.
    #: With `pins` and no date, the next lock looks it up.
    dated_by: Literal["git", "pins"] | None = None
    #: Each as `name==version`, with PyPI's name. Taken where the package is needed and the version fits.
    prefer: tuple[str, ...] = ()
    #: A variant, such as cu118, that is taken where it runs.
    prefer_accelerator: str | None = None
    #: Further package indexes, which own the names that they list.
    indexes: tuple[str, ...] = ()
    #: From a package's name, path or URL to the requirement that takes its place everywhere.
    #: An empty one drops it.
    replace: dict[str, str] = {}
    #: Requirements that take the place of what the packages declare, as uv's `override-dependencies` do.
    overrides: tuple[str, ...] = ()
    #: Bounds on wheels, which hold where a package is needed and do not ask for it.
    constraints: tuple[str, ...] = ()
    #: Constraints on the packages that build sdists.
    build_constraints: tuple[str, ...] = ()
    #: By an sdist's name, the further packages that its build needs.
    build_dependencies: dict[str, tuple[str, ...]] = {}
    #: The names of packages that need not use the GPU. They are installed as they are, and not judged.
    on_cpu: tuple[str, ...] = ()
    #: Modules that the project's code imports, and that verification therefore imports too.
    imports: tuple[str, ...] = ()
    #: By a group's name, packages for development. They are solved with the rest, and `--no-dev` leaves them out.
    groups: dict[str, tuple[str, ...]] = {}
    #: Environment variables, which activation, `run` and the Jupyter kernel set.
    variables: dict[str, str] = {}
    #: The project's own pyproject.toml, requirements.txt or environment.yml, which lists the dependencies.
    follows: str | None = None
    #: The extras of that file to take, and its dependency groups beyond the default ones.
    extras: tuple[str, ...] = ()
    with_groups: tuple[str, ...] = ()
    #: A directory that is installed in editable mode, without its dependencies.
    project: str | None = None
    #: By the URL of one of `indexes`, the only packages that it may supply.
    index_packages: dict[str, tuple[str, ...]] = {}

    @property
    def all_packages(self) -> tuple[str, ...]:
        """`packages`, and then those of the groups."""
        in_groups = [package for packages in self.groups.values() for package in packages]
        return tuple(dict.fromkeys([*self.packages, *in_groups])) if in_groups else self.packages

    @property
    def names_on_cpu(self) -> set[str]:
        return set(map(normalise, self.on_cpu))

    @property
    def named_replacements(self) -> dict[str, str]:
        """The entries of `replace` that are keyed by a name. They also apply to dependencies."""
        rules = {}
        for key, replacement in self.replace.items():
            if parse_package(key).name:
                rules[normalise(key)] = replacement.strip()
        return rules

    @property
    def replacements(self) -> dict[str, str]:
        """All the entries of `replace`, by `UserRequirement.rule_key`.

        Those for a path or a URL apply only to the request's own packages.
        """
        rules = self.named_replacements
        for key, replacement in self.replace.items():
            package = parse_package(key)
            if not package.name:
                rules[package.rule_key] = replacement.strip()
        return rules

    @property
    def effective_packages(self) -> tuple[str, ...]:
        """`all_packages`, with the entries of `replace` applied."""
        return self.replaced(self.all_packages)

    def replaced(self, packages: tuple[str, ...]) -> tuple[str, ...]:
        """Return the packages with the entries of `replace` applied."""
        rules = self.replacements
        if not rules:
            return packages
        replaced = [rules.get(parse_package(text).rule_key, text) for text in packages]
        return tuple(dict.fromkeys(filter(None, replaced)))

    @property
    def effective_conda_packages(self) -> tuple[str, ...]:
        """`conda_packages`, with the entries of `replace` applied."""
        rules = self.named_replacements
        replaced = [rules.get(normalise(spec_name(spec)), spec) for spec in self.conda_packages]
        return tuple(filter(None, replaced))

    @property
    def date(self) -> str | None:
        """`as_of` as YYYY-MM-DD."""
        return None if self.as_of is None else parse_date(self.as_of)

    @property
    def preferred(self) -> dict[str, str]:
        """The versions in `prefer`, by normalised package name."""
        versions = {}
        for entry in self.prefer:
            name, _, version = entry.partition("==")
            versions[normalise(name.strip())] = version.strip()
        return versions
