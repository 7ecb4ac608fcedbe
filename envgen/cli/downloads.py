"""The commands about sources and downloads."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from envgen.cli import views
from envgen.cli.console import Console
from envgen.cli.flags import BUILD, LOCKED, MACHINE, NAME, NO_DEV, REQUEST, SOURCES, takes
from envgen.cli.group import command_line
from envgen.errors import BadInput
from envgen.text import join_words, shell_quote, size_text, speed_text

if TYPE_CHECKING:
    from envgen.workflows.cache import Cache, CachedFile
    from envgen.workflows.mirrors import Compared, Source

_STATUSES = {
    "has-build": "has the build",
    "has-channel": "has the channel",
    "redirects": "redirects elsewhere",
    "cpu-only": "CPU only",
    "not-mirrored": "not mirrored",
}
_MAX_FILES = 15


@command_line.command()
@takes(*NAME, *BUILD[:-1], *MACHINE, *SOURCES)
@click.pass_obj
def mirrors(console: Console, /, **options: Any) -> None:
    """Find the fastest source that has this machine's build.

    It asks the known mirrors, or only those given with --mirror, beside the usual sources.
    """
    from envgen.workflows.mirrors import mirrors

    _show_compared(console, mirrors(progress=console, **options))


def _show_compared(console: Console, compared: Compared) -> None:
    header = ("source", "torch", "speed", "also has", "note")
    console.line()
    views.table(console, [header, *map(_source_row, compared.sources)])
    console.line()
    console.step("Best", _recommendation(compared))
    console.result(compared)


def _source_row(source: Source) -> tuple[str, str, str, str, str]:
    from envgen.probing.ranking import SelfExplanatorySource
    from envgen.sources.comparison import LOCAL_SPEED

    speed = ""
    if source.bytes_per_second == LOCAL_SPEED:
        speed = "local"
    elif source.bytes_per_second:
        speed = speed_text(source.bytes_per_second)

    note = source.detail
    if source.instead:
        note = f"has {source.instead}, which fits too"
    elif isinstance(source, SelfExplanatorySource):
        note = ""
    status = _STATUSES.get(source.status, source.status)
    return source.name, status, speed, join_words(source.copies), note


def _recommendation(compared: Compared) -> str:
    from envgen.config import config_file
    from envgen.locking.summary import download_advice

    if compared.flags:
        return f"{compared.best}. Pass {compared.flags}, or set `mirrors` at the top of {config_file()}"
    if compared.best:
        return f"{compared.best}, which needs no --mirror"
    text = "none has this build."
    if other := next((source for source in compared.sources if source.instead), None):
        text += f" With {other.name}, locking takes {other.instead}."
    return text + download_advice(compared.target)


@command_line.command()
@takes(
    click.argument("action", type=click.Choice(["show", "clean", "move"]), default="show"),
    click.argument("arguments", nargs=-1, metavar="[PACKAGES|DIRECTORY]"),
    click.option("--uv", is_flag=True, help="With clean: also clean uv's own cache, which other tools share."),
)
@click.pass_obj
def cache(console: Console, /, action: str, arguments: tuple[str, ...], uv: bool) -> None:
    """Show, clean or move the downloads.

    `cache clean` deletes them all, or those of PACKAGES. Environments keep working. `cache move DIRECTORY`
    moves them, and later runs use that directory.
    """
    from envgen.workflows.cache import clean_cache, move_cache, show_cache

    if action == "clean":
        cleaned = clean_cache(arguments, uv, progress=console)
        removed = size_text(cleaned.removed_bytes) if cleaned.removed_bytes else "no download"
        console.step("Removed", removed)
        console.result(cleaned)
    elif action == "move" and len(arguments) == 1 and not uv:
        _show_cache(console, move_cache(arguments[0], progress=console))
    elif action == "show" and not arguments and not uv:
        _show_cache(console, show_cache(progress=console))
    else:
        raise BadInput(
            "That is not a form of `cache`.", "Write `cache`, `cache clean [PACKAGES]` or `cache move DIRECTORY`."
        )


def _show_cache(console: Console, contents: Cache) -> None:
    files = contents.files
    total = sum(file.bytes for file in files)
    summary = f"{len(files)} files, {size_text(total)}" if total else "no downloads"
    console.step("Cache", f"{contents.path}: {summary}")

    shown = list(files[:_MAX_FILES])
    shown += [file for file in files[_MAX_FILES:] if file.kind == "unfinished"]
    for file in shown:
        console.step("", _file_line(file))
    if len(shown) < len(files):
        console.step("", f"and {len(files) - len(shown)} smaller ones; --json lists them all")

    unpacked = f"wheels, in {contents.uv_path}"
    if contents.conda_bytes:
        unpacked += f"; conda packages, {size_text(contents.conda_bytes)} in the cache"
    console.step("Unpacked", unpacked)
    console.result(contents)


def _file_line(file: CachedFile) -> str:
    line = f"{size_text(file.bytes):>8}  {file.name}"
    if file.kind != "unfinished":
        return line
    if file.total_bytes:
        return f"{line} (so far of {size_text(file.total_bytes)})"
    return f"{line} (so far)"


@command_line.command()
@takes(
    *REQUEST,
    click.option("--output", "-o", type=click.Path(), metavar="PATH", help="A directory, or a .tar or .zip file."),
    click.option("--with-python", is_flag=True, help="Bring Python along. The conda backends always do."),
    NO_DEV,
    LOCKED,
    click.option("--build", metavar="DIR", help="Bundle this committed lock directory."),
)
@click.pass_obj
def bundle(console: Console, /, **options: Any) -> None:
    """Gather a build's files for a machine without a network.

    Describe that machine with --host, or with --gpu, --driver and --platform. An interrupted run goes on when repeated.
    """
    from envgen.workflows.bundle import bundle

    packed = bundle(progress=console, **options)
    console.step("Bundle", f"{views.short(packed.path)}: {packed.file_count} files, {size_text(packed.bytes)}")
    script = "install.bat" if packed.target.platform.startswith("windows") else "sh install.sh"
    where = "directory" if packed.path.is_dir() else "unpacked archive"
    console.step("Use it", f"in the {where}: {script} NEW-DIRECTORY")
    console.step("or", f"envgen create --from {shell_quote(packed.path.name)}")
    if not packed.with_python:
        console.step("Python", f"that machine needs its own Python {packed.target.python}; --with-python brings one")
    console.result(packed)
