"""`streamflow replay`"""

from pathlib import Path

import click

from streamflow.cli.app_arguments import set_option
from streamflow.core.errors import OptionError


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
@set_option
@click.option("--quiet", "-q", is_flag=True, help="Show only warnings and errors.")
def replay(folder: Path, settings: tuple[str, ...], quiet: bool) -> None:
    """Run a recording again, as fast as can be, with the choices that timing made then.

    Nothing is sent to the app's brokers or hooks, and its files are left alone. Use --set to try another
    threshold or model on the same run.
    """
    from streamflow import launch
    from streamflow.cli.watching import log_to_terminal, print_report
    from streamflow.config import recorded, switches
    from streamflow.config.app import build
    from streamflow.config.spec import Spec

    if not (folder / recorded.FILE).is_file():
        copies = sorted(str(app.parent) for app in folder.glob(f"*/{recorded.FILE}"))
        raise OptionError(
            f"{folder} holds a recording for each copy. Name one: {', '.join(copies[:10])}."
            if copies
            else f"{folder} has no {recorded.FILE}, so `streamflow run --record` did not make it. "
            "Replay a recording from Python with sf.replay(folder, *streams)."
        )
    log_to_terminal(quiet)
    app = build(Spec.read(folder / recorded.FILE).override(switches.settings(settings)))
    report = launch.replay(folder, *app.ends)
    if not quiet:
        print_report(report)
