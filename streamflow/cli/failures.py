"""Turns an error into a message and an exit code. Only a fault of streamflow's own gets a whole traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from streamflow.core.errors import Error, StageError
from streamflow.core.secrets import redact

FAILED = 1
BAD_CALL = 2


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except Error as error:
        from streamflow.config.blame import explain

        click.echo(explain(error), err=True)
        ran = isinstance(error, StageError) and not error.opening
        raise click.exceptions.Exit(FAILED if ran else BAD_CALL) from None
    except click.ClickException as error:
        if redact(error.format_message()) == error.format_message():
            raise
        raise click.UsageError(redact(error.format_message())) from None
