"""The request's JSON Schema, written from the code."""

import json

import msgspec

from envgen.matrix.rows import VARIANT
from envgen.project.requestfile import FORMAT
from envgen.resolve.request import BACKEND_SOURCES, Request

MEANINGS = {
    "backend": "The kind of environment. The first run records it.",
    "python": "Such as 3.12, 3.12.4 or >=3.10.",
    "torch": "Such as 2.5, 2.5.1, >=2.4 or 1.7.0+cu110.",
    "accelerator": "auto, cpu, or a variant such as cu126, rocm7.2 or xpu.",
    "packages": "Requirements as pip writes them, or paths from the project's root.",
    "conda-packages": "Conda specs. Not with the pip backend.",
    "mirrors": "Known names, URLs or directories, tried first. They never make a lock out of date.",
    "toolkit": "Whether to add an nvcc and headers that match torch's CUDA.",
    "as-of": "A date, such as 2022-06-01. Everything is resolved as it stood then.",
    "prefer": "Each as name==version. Taken where the package is needed and the version fits.",
    "prefer-accelerator": "A variant that is taken where it runs.",
    "indexes": "Further package indexes, which own the names that they list.",
    "replace": "From a package's name to the requirement that takes its place. An empty one drops it.",
    "overrides": "Requirements that take the place of what the packages declare.",
    "dated-by": "git or pins, if envgen has chosen as-of from there. Such a date gives way to the GPU.",
    "imports": "Modules that the project's code imports, and that verification imports too.",
    "constraints": "Bounds on wheels, which hold where a package is needed and do not ask for it.",
    "groups": "From a group's name to packages for development, which --no-dev leaves out.",
    "variables": "Environment variables for activation, run and the Jupyter kernel.",
    "follows": "The project's own pyproject.toml, requirements.txt or environment.yml, which lists the dependencies.",
    "extras": "The extras of the followed pyproject.toml to take.",
    "with-groups": "Its dependency groups to take, beyond the default ones.",
    "project": "A directory that is installed in editable mode, without its dependencies.",
    "index-packages": "From the URL of one of `indexes` to the only packages that it may supply.",
    "build-constraints": "Constraints on the packages that build sdists.",
    "build-dependencies": "From an sdist's name to what else its build needs.",
    "on-cpu": "The names of packages that need not use the GPU. They are installed as they are.",
}


def request_schema():
    """TOML has no null, so an optional setting is just its type."""
    fields = msgspec.json.schema(Request)["$defs"]["Request"]["properties"]
    properties = {"format": {"description": "The version of this file's format.", "const": FORMAT}}
    for name, field in fields.items():
        field = field["anyOf"][0] if "anyOf" in field else field
        properties[name] = {"description": MEANINGS[name], **{k: v for k, v in field.items() if v not in ("", None)}}
    properties["backend"]["enum"] = list(BACKEND_SOURCES)
    properties["prefer-accelerator"]["pattern"] = f"^({VARIANT})$"
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "envgen.toml", "type": "object"}
    return json.dumps({**head, "additionalProperties": False, "properties": properties}, indent=2) + "\n"
