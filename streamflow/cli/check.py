"""`streamflow check`"""

from typing import Any

import click

from streamflow.cli.app_arguments import app_arguments, copies_asked_for


@click.command()
@app_arguments
def check(**app: Any) -> None:
    """Check an app's stages, options and wiring, and list every problem. No source or model is opened."""
    copies = copies_asked_for(**app)
    count = len(copies[0].spec.stages)
    many = f", {len(copies)} copies" if len(copies) > 1 else ""
    kind = "live" if any(copy.live for copy in copies) else "batch"
    click.echo(f"{app['path']} is sound: {count} stage{'s' * (count > 1)}{many}, a {kind} run.", err=True)
