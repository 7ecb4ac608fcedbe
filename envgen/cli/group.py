"""The `envgen` command itself."""

from __future__ import annotations

import click

JOBS = {
    "Make an environment": ("create", "import", "add", "drop", "update"),
    "Use it": ("run", "why", "list", "remove"),
    "Find and mend a fault": ("doctor", "install", "verify"),
    "One step at a time": ("detect", "plan", "render", "lock"),
    "Share it": ("check", "export", "bundle"),
    "Sources and facts": ("mirrors", "cache", "matrix"),
}


class _ByJob(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for job, names in JOBS.items():
            with formatter.section(job):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names])


@click.group("envgen", cls=_ByJob, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="torch-envgen", message="envgen %(version)s")
def command_line() -> None:
    """Pick the PyTorch build that runs on your GPU, lock it, install it and prove it.

    Start with: envgen create --name pytorch_gpu
    """
