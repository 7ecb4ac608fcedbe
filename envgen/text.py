"""Reading text files as people save them, and wording for messages."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from envgen.errors import BadInput

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

MAX_BYTES = 4 * 2**20
MAX_TOML_DEPTH = 50
MAX_YAML_DEPTH = 20
#: What editors and shells write on the systems that envgen supports. UTF-16 is taken only with a byte order mark:
#: without that limit, the detector takes a few short pinned requirements for Chinese text in UTF-16.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "gb18030", "cp1252"]
# tomllib's time and memory grow with the square of a key's parts, and Python cannot print the longest numbers.
_OUTSIZED_TOML = (
    rf"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*){{{MAX_TOML_DEPTH}}}"""
    r"|\b0[xob][0-9a-fA-F_]{1000}"
)


def decode(data: bytes, origin: str) -> str:
    """Return the bytes as text, with LF line ends and no byte order mark.

    NUL characters are dropped, which also makes UTF-16 without a byte order mark readable if its text is Latin-1.
    """
    text = str(_detect(data, origin)).lstrip("\ufeff").replace("\0", "")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def encode_like(text: str, original: bytes, origin: str) -> bytes:
    """Return the edited text of a file in that file's encoding, with its byte order mark and line ends."""
    match = _detect(original, origin)
    if "\r\n" in str(match):
        text = text.replace("\n", "\r\n")
    encoding = "utf_8" if match.encoding == "ascii" else match.encoding
    return text.encode("utf_8_sig" if match.bom and encoding == "utf_8" else encoding, errors="replace")


def _detect(data: bytes, origin: str) -> CharsetMatch:
    from charset_normalizer import from_bytes

    # Version numbers, tables and hashes look like noise to the detector, which then misjudges valid UTF-8. So it gets
    # the smallest sample and no limit on noise, and goes by the byte order mark and by which encodings are valid.
    match = from_bytes(
        data, cp_isolation=_ENCODINGS, steps=1, chunk_size=1, threshold=100.0, preemptive_behaviour=False
    ).best()
    if match is None:
        raise BadInput(f"{origin} is not a text file.", "Save it as UTF-8 text.")
    return match


def read_stream(stream: BinaryIO, origin: str, most: int = MAX_BYTES) -> str:
    """Return the text of a stream. Raise BadInput, naming `origin`, if it has more than `most` bytes."""
    data = stream.read(most + 1)
    if len(data) > most:
        limit = f"{most >> 20} MiB" if most >> 20 else f"{most >> 10} KiB"
        raise BadInput(f"{origin} is larger than {limit}.", "Check that it is the right file.")
    return decode(data, origin)


def read_text(path: Path, most: int = MAX_BYTES) -> str:
    """Return the text of a file that a person may have saved. Raise BadInput if it is unreadable or too large."""
    try:
        with path.open("rb") as stream:
            return read_stream(stream, str(path), most)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error


def read_or_empty(path: Path) -> str:
    """Return the start of a UTF-8 file that a program wrote, or "" if it cannot be read."""
    try:
        with path.open("rb") as stream:
            return stream.read(MAX_BYTES).decode(errors="replace").strip()
    except (OSError, ValueError):
        return ""


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file. Floats are returned as text."""
    return parse_toml(read_text(path), path)


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    """Parse the text of a TOML file, as `read_toml` does."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    if outsized := re.search(_OUTSIZED_TOML, text):
        line = text.count("\n", 0, outsized.start()) + 1
        raise BadInput(
            f"{path}, line {line}: a key has more than {MAX_TOML_DEPTH} parts, or a number a thousand digits.",
            "Check that it is the right file.",
        )
    try:
        # Numbers stay text, so that an unquoted 3.10 is not 3.1.
        return tomllib.loads(text, parse_float=str)
    except (ValueError, RecursionError) as error:
        remedy = 'Correct it. Text needs quotes: torch = "2.5.1". A Windows path needs single ones.'
        if "\n=======" in text:
            remedy = "Resolve its merge conflict."
        raise BadInput(f"{path} is not valid TOML: {error}.", remedy) from error


def table_at(data: Any, *keys: str) -> dict[str, Any]:
    """Return the table under these nested keys, or an empty one."""
    for key in keys:
        if not isinstance(data, dict):
            return {}
        data = data.get(key)
    return data if isinstance(data, dict) else {}


def has_conflict(text: str) -> bool:
    """Return whether the text has the markers of a merge conflict."""
    return re.search(r"^<{7} ", text, re.MULTILINE) is not None


def normalise_key(key: str) -> str:
    """Return a setting's key in its usual spelling: lower case, with hyphens."""
    return key.strip().lower().replace("_", "-")


def check_yaml_size(text: str, origin: Path, most: int, loader: Any) -> None:
    """Raise BadInput as soon as the entries are too many or too deep, counted as if every alias were written out."""
    import yaml

    total = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, loader):
        size = 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            # Until it ends, an alias to it would be endless.
            sizes[event.anchor] = most
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        elif isinstance(event, yaml.ScalarEvent):
            size = sizes[event.anchor] = 1 + len(event.value) // 1000
        elif isinstance(event, yaml.AliasEvent):
            size = sizes.get(event.anchor, 1)
        total += size
        if total > most or len(opened) > MAX_YAML_DEPTH:
            raise BadInput(
                f"{origin} has more than {most:,} entries or {MAX_YAML_DEPTH} levels, counting its aliases.",
                "Check that it is the right file, and write its entries as plain lists.",
            )


def shell_quote(word: str, windows: bool | None = None) -> str:
    """Return `word` quoted for a command that is to be typed, by default on this system."""
    if windows is None:
        windows = sys.platform == "win32"
    if not windows:
        return shlex.quote(word)
    if re.fullmatch(r"[\w+=:./\\~-]+", word):
        return word
    # Both cmd and PowerShell take double quotes.
    return '"{}"'.format(word.replace('"', ""))


def join_words(items: Iterable[str], last: str = "and") -> str:
    """Return the distinct items as `a, b and c`."""
    *most, final = list(dict.fromkeys(items)) or [""]
    return f"{', '.join(most)} {last} {final}" if most else final


def join_first(items: Sequence[str], most: int = 8) -> str:
    """Return the first items as `a, b and 12 more`."""
    if len(items) <= most:
        return join_words(items)
    return join_words([*items[:most], f"{len(items) - most} more"])


def size_text(size: float) -> str:
    """Return a number of bytes in GB or MB, and as at least 0.1 MB."""
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 0.1):.1f} MB"


def speed_text(speed: float) -> str:
    """Return bytes per second in MB/s or kB/s."""
    return f"{speed / 1e6:.1f} MB/s" if speed >= 1e6 else f"{speed / 1e3:.0f} kB/s"
