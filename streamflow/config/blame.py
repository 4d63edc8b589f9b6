"""Says where in the user's own code an exception came from, without our frames or a library's."""

import os
import traceback
from pathlib import Path

from streamflow.core.errors import Error, StageError
from streamflow.core.secrets import redact

_NOT_THEIRS = (f"{Path(__file__).parents[1]}{os.sep}", f"{Path(traceback.__file__).parent}{os.sep}")


def in_one_line(error: BaseException) -> str:
    text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    frames = _their_frames(error)
    return f"{text} ({frames[-1].filename}:{frames[-1].lineno})" if frames else text


def explain(error: BaseException, place: object = None) -> str:
    """The message, after `place` if there is one; for a failure in the user's stage, its lines follow."""
    lines = [f"{place}: {error}" if place else str(error)]
    if isinstance(error, StageError) and error.__cause__:
        for frame in _their_frames(error.__cause__)[-5:]:
            lines += [f"  {frame.filename}:{frame.lineno}, in {frame.name}", f"    {frame.line}"]
    return redact("\n".join(lines))


def _their_frames(error: BaseException) -> list[traceback.FrameSummary]:
    return [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename.endswith(".py")
        and not frame.filename.startswith(_NOT_THEIRS)
        and "-packages" not in frame.filename
    ]
