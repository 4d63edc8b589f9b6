"""`streamflow replay`"""

from pathlib import Path

import click

from streamflow.cli.app_arguments import set_option
from streamflow.cli.failures import FAILED
from streamflow.core.errors import OptionError, StageError


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
@set_option
@click.option("--quiet", "-q", is_flag=True, help="Show only warnings and errors.")
def replay(folder: Path, settings: tuple[str, ...], quiet: bool) -> None:
    """Run a recording again, as fast as can be, with the choices that timing made then.

    Nothing is sent to the app's brokers or hooks, and its files are left alone. Use --set to try another
    threshold or model on the same run. A recording of several copies plays one after another.
    """
    from streamflow import launch
    from streamflow.cli.watching import TerminalLog, print_report
    from streamflow.config import recorded, switches
    from streamflow.config.app import build
    from streamflow.config.blame import explain
    from streamflow.config.spec import Spec

    files = [*folder.glob(recorded.FILE)] or sorted(folder.glob(f"*/{recorded.FILE}"))
    if not files:
        raise OptionError(
            f"{folder} has no {recorded.FILE}, so `streamflow run --record` did not make it. "
            "Replay a recording from Python with sf.replay(folder, *streams)."
        )
    TerminalLog(quiet).release()
    failed = False
    for file in files:
        spec = Spec.read(file).override(switches.settings(settings))
        copy = next(iter(spec.each), None)
        try:
            report = launch.replay(file.parent, *build(spec, copy).ends, copy=copy)
        except StageError as error:
            if error.opening:
                raise
            click.echo(explain(error, copy), err=True)
            failed = True
        else:
            if not quiet:
                print_report(report)
    if failed:
        raise click.exceptions.Exit(FAILED)
