"""Each flag, declared once so that it means the same in every command."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

from envgen.cli.console import Console

Function = TypeVar("Function", bound=Callable[..., Any])
Flag = Callable[[Any], Any]


def takes(*flags: Flag) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        for flag in reversed([*flags, _json]):
            function = flag(function)
        return function

    return decorate


def _use_json(context: click.Context, _: click.Parameter, value: bool) -> None:
    if value and (console := context.find_object(Console)):
        console.as_json = True


def _completing(values: Callable[[click.Context], Iterable[str]]) -> Callable[..., list[str]]:
    return lambda context, _, start: [value for value in values(context) if value.startswith(start)]


def _from_matrix(attribute: str) -> Callable[..., list[str]]:
    def values(_: click.Context) -> Iterable[str]:
        from envgen.matrix.loading import load_matrix

        found: list[str] = getattr(load_matrix(), attribute)
        return found

    return _completing(values)


def _names(context: click.Context) -> Iterable[str]:
    from envgen.environments.registry import known_environments
    from envgen.project.layout import environment_dirs

    return sorted(
        {
            *environment_dirs(context.params.get("dir")),
            *(environment.record.name for environment in known_environments()),
        }
    )


def _mirrors(_: click.Context) -> Iterable[str]:
    from envgen.matrix.loading import load_matrix

    return [row["name"] for row in load_matrix().mirrors]


_json = click.option(
    "--json", is_flag=True, is_eager=True, expose_value=False, callback=_use_json, help="Print one JSON object."
)
NAME = (
    click.option(
        "--name",
        "-n",
        metavar="NAME",
        shell_complete=_completing(_names),
        help="The environment; optional if there is only one.",
    ),
    click.option("--dir", type=click.Path(), metavar="DIR", help="Where requests and locks are kept [environments]."),
)
VIA = (
    click.option(
        "--via",
        multiple=True,
        metavar="WAY",
        help="Work on a GPU node: slurm, or ssh:HOST. Many nodes: slurm:PARTITION, or 'ssh:gpu[01-16]'.",
    ),
    click.option("--srun", metavar="OPTIONS", help='For --via slurm, such as "--partition=gpu --gres=gpu:1".'),
)
DESCRIBED = (
    click.option(
        "--host",
        "hosts",
        multiple=True,
        type=click.Path(allow_dash=True),
        metavar="FILE",
        help="Another machine: host JSON, or nvidia-smi or collect_env output. - is standard input.",
    ),
    click.option(
        "--gpu", "gpus", multiple=True, metavar="NAME", help='A GPU by name ("RTX 4090") or capability (8.9).'
    ),
    click.option("--driver", metavar="VERSION", help="The NVIDIA driver, such as 580.65."),
    click.option(
        "--platform",
        metavar="OS-ARCH",
        shell_complete=_from_matrix("platforms"),
        help="Another machine's system, such as windows-x86_64.",
    ),
)
MACHINE = (*DESCRIBED, *VIA)
SOURCES = (
    click.option(
        "--mirror",
        "mirrors",
        multiple=True,
        metavar="NAME|URL|DIR",
        shell_complete=_completing(_mirrors),
        help="A source to try first, such as tuna; see `envgen mirrors`.",
    ),
    click.option(
        "--no-pytorch-index", is_flag=True, help="Contact only mirrors and what pip and conda would use anyway."
    ),
)
PACKAGES = click.argument("packages", nargs=-1)
ACCELERATOR = click.option(
    "--accelerator",
    metavar="VARIANT",
    shell_complete=_from_matrix("variants"),
    help="auto, cpu, or a variant such as cu126.",
)
BUILD = (
    click.option(
        "--torch",
        metavar="VERSION",
        shell_complete=_from_matrix("releases"),
        help="2.5, 2.5.1, '>=2.4' or 1.7.0+cu110. Saved.",
    ),
    click.option("--python", metavar="VERSION", shell_complete=_from_matrix("pythons"), help="Such as 3.12. Saved."),
    click.option("--backend", metavar="KIND", help="pip, conda-pip or conda [conda-pip if conda is installed]. Saved."),
    ACCELERATOR,
    click.option("--as-of", metavar="DATE", help="Resolve as things stood then: 2022-06-01, or none. Saved."),
    click.option(
        "--nearest", is_flag=True, help="Move a torch or a pin that cannot work to the nearest that does. Saved."
    ),
    click.option("--toolkit", is_flag=True, help="Add an nvcc and headers that match torch's CUDA. Saved."),
    click.option("--on-cpu", multiple=True, metavar="NAME", help="Let this package do without the GPU. Saved."),
)
BARE = click.option("--bare", is_flag=True, help="Start a new request without torchvision and numpy.")
FOLLOW = click.option(
    "--follow",
    type=click.Path(),
    metavar="FILE",
    help="Keep to this pyproject.toml, requirements.txt or environment.yml. Saved.",
)
NO_DEV = click.option("--no-dev", is_flag=True, help="Leave out what only the dependency groups need.")
PARTS_OF_FILE = (
    click.option("--extra", "extras", multiple=True, metavar="NAME", help="Take this extra of a pyproject.toml."),
    click.option("--group", "groups", multiple=True, metavar="NAME", help="Take this group of a pyproject.toml."),
)
REQUEST = (PACKAGES, *NAME, FOLLOW, *BUILD, BARE, *MACHINE, *SOURCES)
PRUNE = click.option("--prune", is_flag=True, help="Remove the builds that this machine and the saved hosts have left.")
PREFIX = click.option("--prefix", type=click.Path(), metavar="DIR", help="The environment's own directory.")
LOCKED = click.option("--locked", is_flag=True, help="Use a committed lock or fail; write nothing in the project.")


def force(text: str) -> Flag:
    """Return --force, with what it does in one command."""
    return click.option("--force", is_flag=True, help=text)


FORCE_UNDER_JOBS = force("Change the environment even under a running job.")
_require_gpu = click.option("--require-gpu", is_flag=True, help="Fail unless the checks ran on a GPU.")
_smoke = click.option("--smoke", metavar="COMMAND", help="A shell command that must also succeed in the environment.")


def _verifying(function: Any) -> Any:
    return _require_gpu(_smoke(function))


#: With --smoke, since every command that verifies takes both.
REQUIRE_GPU: Flag = _verifying
