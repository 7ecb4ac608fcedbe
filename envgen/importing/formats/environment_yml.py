"""environment.yml. It is read as nodes, which know their lines and keep 3.10 as text."""

from __future__ import annotations

import re

import yaml
from msgspec.structs import replace

from envgen.errors import BadInput
from envgen.importing.conda_spec import parse_spec
from envgen.importing.formats.requirements import RequirementsReader
from envgen.importing.markers import all_of, from_selector
from envgen.importing.model import MAX_ENTRIES, MAX_LINE, CondaEntry, Contents, FileFormat, Line, OptionalSets
from envgen.importing.secrets import clipped, without_secrets, without_token
from envgen.resolve.names import kind_of
from envgen.resolve.variables import check_variables
from envgen.text import check_yaml_size

_YAML = re.compile(r"""^[^\S\n]*\{? *["']?(name|channels|dependencies)["']? *:|^[\w-]+: *[&\[]""", re.M | re.I)
_SYSTEM_PACKAGES = ("ca-certificates", "openssl", "ncurses", "readline", "sqlite", "tk", "xz")
_SELECTOR = re.compile(r"[ ,:]*(?:#[^\n]{0,200}?)?# *\[([^\]\n]{1,200})\]")
_USUAL_CHANNEL = re.compile(r"(^|/)(conda-forge|(no)?defaults|anaconda|main|free|pytorch|nvidia|pyg|xformers)(/|$)")


def _recognizes(text: str) -> bool:
    return bool(_YAML.search(text))


def _read(contents: Contents, text: str, _: OptionalSets) -> None:
    _EnvironmentReader(contents).read(_compose(text, contents))
    contents.exported = _is_export(contents.conda)
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line.startswith("#"):
            contents.comments.append(Line(clipped(line, MAX_LINE), contents.origin, number))


FORMAT = FileFormat(description="a conda environment file", recognizes=_recognizes, read=_read)


def _is_export(entries: list[CondaEntry]) -> bool:
    """Return whether conda wrote the list: it has build strings or, after --no-builds, pins that nobody would type."""
    with_build = sum(bool(entry.build) and "*" not in entry.build for entry in entries)
    if with_build > 1 and with_build * 2 > len(entries):
        return True
    pinned = [entry.name for entry in entries if re.fullmatch(r"==?[\w.!+]+", entry.version)]
    of_system = sum(kind_of(name) == "platform" or name in _SYSTEM_PACKAGES for name in pinned)
    return of_system >= 2 and len(pinned) >= 0.9 * len(entries)


def _compose(text: str, contents: Contents) -> yaml.Node | None:
    """Return the root node of the first document that is not empty."""
    # YAML forbids tabs for indenting, and knows no spaces but the plain one.
    text = text.replace("\xa0", " ").expandtabs(4)
    try:
        check_yaml_size(text, contents.origin, MAX_ENTRIES, yaml.BaseLoader)
        return next((node for node in yaml.compose_all(text, yaml.BaseLoader) if node.value), None)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        number = mark.line + 1 if mark else text.count("\n", 0, getattr(error, "position", 0)) + 1
        problem = getattr(error, "problem", None) or "a character that is not allowed"
        raise BadInput(
            f"{contents.origin}, line {number}: this is not valid YAML ({problem}).",
            "Correct that line, or the one before it, in a copy of the file.",
        ) from error
    except (ValueError, OverflowError) as error:
        raise BadInput(
            f"{contents.origin} is not valid YAML: an escape or a number in it is out of range.",
            "Correct it in a copy of the file. A Windows path needs single quotes.",
        ) from error


def _items(node: yaml.Node) -> list[yaml.Node]:
    """Return the items of a list, flattened, since an alias to a list may stand within a list."""
    if isinstance(node, yaml.SequenceNode):
        items = []
        for child in node.value:
            items += _items(child)
        return items
    if node.value in ("", "null", "~"):
        return []
    return [node]


def _text(node: yaml.Node) -> str:
    return node.value.strip() if isinstance(node, yaml.ScalarNode) else "..."


class _EnvironmentReader:
    """Adds the sections of an environment.yml to the contents."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._pip = RequirementsReader(contents)

    def read(self, root: yaml.Node | None) -> None:
        sections = root.value if isinstance(root, yaml.MappingNode) else []
        if not any(_text(key).lower() == "dependencies" for key, _ in sections):
            origin = self._contents.origin
            raise BadInput(f"{origin} has no `dependencies`.", "Check that it is a conda environment file.")
        for key, value in sections:
            self._read_section(key, value)

    def _line(self, node: yaml.Node, text: str | None = None) -> Line:
        return Line(text or _text(node), self._contents.origin, node.start_mark.line + 1)

    def _read_section(self, key: yaml.Node, value: yaml.Node) -> None:
        contents = self._contents
        name = _text(key).lower()
        if name == "dependencies":
            for item in _items(value):
                self._read_dependency(item)
        elif name == "pip":
            self._read_pip_section(key, value)
        elif name == "name":
            contents.name = _text(value)
        elif name == "channels":
            for item in _items(value):
                self._note_channel(self._line(item, without_token(_text(item))))
        elif name == "prefix":
            contents.note(self._line(key, f"prefix: {_text(value)}"), "dropped", "a directory on the author's machine")
        elif name == "variables" and isinstance(value, yaml.MappingNode):
            for variable, text in value.value:
                self._read_variable(variable, _text(text))
        else:
            contents.note(self._line(key), "dropped", "a request has no such setting")

    def _read_variable(self, key: yaml.Node, value: str) -> None:
        """Report only the name, because the value may be secret."""
        contents, line = self._contents, self._line(key)
        if contents.followed is None:
            contents.note(line, "dropped", "its value may be secret; set it under [variables], or in your shell")
            return
        try:
            check_variables({line.text: value})
        except BadInput:
            contents.warn(line, "left out", "envgen writes no such variable into a file; set it in your shell")
        else:
            contents.followed.variables[line.text] = value

    def _note_channel(self, line: Line) -> None:
        if "://" in line.text:
            reason = "a channel by its URL; envgen takes conda's packages from conda-forge, through your own mirrors"
            self._contents.note(line, "dropped", reason)
        elif _USUAL_CHANNEL.search(line.text.lower()):
            reason = "a channel; envgen chooses torch's source, and takes conda's packages from conda-forge"
            self._contents.note(line, "dropped", reason)
        else:
            channel = line.shown[:80]
            reason = f"this channel is not searched; write {channel}::NAME in conda-packages for what only it has"
            self._contents.warn(line, "left out", reason)

    def _selector_marker(self, line: Line, node: yaml.Node) -> str:
        """Return the marker for a comment such as `# [osx]` after the node, which conda-lock reads."""
        selector = _SELECTOR.match(str(node.end_mark.buffer), node.end_mark.pointer or 0)
        if not selector:
            return ""
        marker = from_selector(selector[1])
        if marker is None:
            self._contents.warn(line, "noted", f"[{selector[1]}] names no platforms, so it is taken for all of them")
            return ""
        return marker

    def _read_pip_section(self, key: yaml.Node, node: yaml.Node) -> None:
        section_marker = self._selector_marker(self._line(key), key)
        for item in _items(node):
            line = self._line(item)
            if not isinstance(item, yaml.ScalarNode):
                raise line.error("is not a requirement, because of a colon in it")
            self._pip.marker = all_of(line, section_marker, self._selector_marker(line, item))
            self._pip.read_line(line)

    def _add_conda(self, line: Line, spec: str, node: yaml.Node, marker: str = "") -> None:
        entry = parse_spec(line, spec)
        marker = all_of(entry.line, marker, self._selector_marker(entry.line, node))
        self._contents.conda.append(replace(entry, marker=marker))

    def _read_dependency(self, node: yaml.Node) -> None:
        if isinstance(node, yaml.ScalarNode):
            self._add_conda(self._line(node), node.value, node)
            return
        for key, value in node.value:
            self._read_keyed_dependency(key, value)

    def _read_keyed_dependency(self, key: yaml.Node, value: yaml.Node) -> None:
        """Read `pip: [...]`, `sel(linux): spec` or `name: version`."""
        name = _text(key)
        written = _text(value)
        is_version = written[:1].isdecimal()
        line = self._line(key, without_token(f"{name}: {written}"))
        if name.lower() == "pip" and not is_version:
            self._read_pip_section(key, value)
        elif not isinstance(value, yaml.ScalarNode):
            raise line.error("is not a conda package")
        elif name.startswith("sel("):
            marker = from_selector(name[3:200])
            if marker is None:
                raise line.error("has an unknown selector", "Use sel(linux), sel(osx), sel(unix) or sel(win).")
            self._add_conda(line, written, value, marker)
        else:
            spec = f"{name}={written}" if is_version else name + written.removeprefix("*")
            self._add_conda(line, spec, value)
            self._contents.note(line, "changed", f"read as {without_secrets(without_token(spec))}")
