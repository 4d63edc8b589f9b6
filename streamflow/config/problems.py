"""Where something was written, and what is wrong with it."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from streamflow.core.errors import GraphError
from streamflow.core.secrets import redact

MAX_SHOWN = 100


class Place(NamedTuple):
    """A spot in a file or, with no line, an argument. Paths written there are relative to `folder`."""

    origin: str
    folder: Path
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return f"{self.origin}:{self.line}:{self.column}" if self.line else self.origin


class Problem(NamedTuple):
    place: Place
    message: str

    def __str__(self) -> str:
        return redact(f"{self.place}: {self.message}")


class AppError(GraphError):
    """An app cannot run as written. The message has one line for each of its `problems`, in file order."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted({Problem(place, redact(message)) for place, message in problems})
        lines = [str(problem) for problem in self.problems[:MAX_SHOWN]]
        if len(self.problems) > MAX_SHOWN:
            lines.append("and more problems")
        super().__init__("\n".join(lines))


def refuse(place: Place, message: str) -> AppError:
    return AppError([Problem(place, message)])
