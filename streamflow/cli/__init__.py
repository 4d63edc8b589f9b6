"""The `streamflow` command. Results go to standard output, and all else to standard error.

It exits with 0; with 1 if a run failed; with 2 for a bad app or call.
"""

from importlib import import_module
from typing import Any

import click

from streamflow import __version__

# Each command's module is imported only to run it, so the listing has its own line about each.
_COMMANDS = {
    "run": "Run an app.",
    "demo": "See it work, with no camera or download needed.",
    "check": "Check an app without running it.",
    "graph": "Print an app's graph as Mermaid.",
    "inspect": "List the stages, or describe a stage or a model.",
    "replay": "Run a recording again, with the same timing choices.",
    "schema": "Print the JSON Schema of app files.",
    "doctor": "List the runtimes, accelerators and cameras found.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _COMMANDS:
            from streamflow.core.errors import did_you_mean

            mend = did_you_mean(cmd_name, _COMMANDS)
            if cmd_name.lower().endswith((".yaml", ".yml")):
                mend = f" Did you mean 'streamflow run {cmd_name}'?"
            ctx.fail(f"No such command {cmd_name!r}.{mend}")
        command: click.Command = getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        from streamflow.cli.failures import explained

        with explained():
            return super().invoke(ctx)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, message="streamflow %(version)s")
def main() -> None:
    """Run neural networks on live video and sound, and never fall behind."""
