"""Lays a frame's overlays on it, and keeps events on show for long enough to be read."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from streamflow.values.classes import Classes
from streamflow.values.crops import Crops
from streamflow.values.detections import Detections
from streamflow.values.event import Event
from streamflow.values.frame import Frame
from streamflow.values.keypoints import Keypoints
from streamflow.values.mask import Mask
from streamflow.vision.canvas import Canvas
from streamflow.vision.lettering import colour_of
from streamflow.vision.shapes import Shape

_LINGER = 2.0


class Painter:
    def __init__(self, shapes: Sequence[Shape] = (), labels: bool = True) -> None:
        self._shapes, self._labels = shapes, labels
        self._recent: deque[Event] = deque(maxlen=4)

    def __call__(self, frame: Frame, time: float, overlays: Iterable[object]) -> Frame:
        values = list(_flattened(overlays))
        canvas = Canvas(frame.rgb().copy())
        for value in values:
            if isinstance(value, Mask):  # Beneath everything else.
                canvas.mask(value, self._labels)
            elif isinstance(value, Event):
                self._remember(value)
        for number, shape in enumerate(self._shapes):
            paint = canvas.line if len(shape.points) == 2 else canvas.zone
            paint(shape.points, colour_of(4 + number), shape.name + shape.tally)
        for value in values:
            self._paint(canvas, value)
        for event in self._recent:
            if time - event.time < _LINGER:
                data = event.data
                words = data.get("label"), data.get("id"), event.kind, data.get("direction")
                canvas.note(f"{event.name}: " + " ".join(str(word) for word in words if word is not None))
        return frame.with_pixels(canvas.picture)

    def _paint(self, canvas: Canvas, value: object) -> None:
        match value:
            case (Detections() as found) | Crops(found=found):
                canvas.boxes(found, self._labels)
            case Keypoints():
                canvas.keypoints(value)
            case Classes():
                canvas.classes(value)
            case Frame():
                if value:
                    canvas.note("motion")
            case Mask() | Event() | None | "":
                pass
            case float() | np.floating():
                canvas.note(f"{value:.4g}")
            case _:
                canvas.note(str(value))

    def _remember(self, event: Event) -> None:
        if event in self._recent:  # latest() gives the same one again and again.
            return
        self._recent.append(event)
        for shape in self._shapes:
            if shape.name == event.name and "counts" in event.data:
                shape.tally = ": " + ", ".join(
                    f"{count} {way}" for way, count in event.data["counts"].items()
                )
            elif shape.name == event.name and "count" in event.data:
                shape.tally = f": {event.data['count']}"


def _flattened(values: Iterable[object]) -> Iterator[object]:
    for value in values:
        if isinstance(value, tuple | list):
            yield from _flattened(value)
        else:
            yield str(value) if isinstance(value, np.ndarray) else value
