"""`streamflow schema`"""

import json

import click


@click.command()
def schema() -> None:
    """Print the JSON Schema of app files, with which an editor completes and checks them."""
    from streamflow.config.schema import schema

    click.echo(json.dumps(schema(), indent=2))
