"""Boxes found in a frame, as columns."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamflow.values.columns import Columns, Rows, column, rounded, row_index, text_column


class Detection(NamedTuple):
    """One row of `Detections`."""

    label: str
    score: float
    box: tuple[float, float, float, float]
    id: int | None


class Detections(Columns):
    """Objects in a frame. It has a length, and masks index it: `found[found.labels == "person"]`.

    `boxes` are x1, y1, x2, y2 in the frame's pixels. `scores` default to 1 and `labels` to "".
    `ids` is None until the objects are tracked. `points`, where a detector gives landmarks, is
    N × K × (x, y, score). All are read-only. `size` is the frame's width and height, where known.

    A tracker also sets `confirmed`, which is false for an object that it has only glimpsed, and `age`:
    the seconds since the detector last saw a frame.
    """

    __slots__ = ("boxes", "scores", "labels", "ids", "points", "size", "confirmed", "age")  # noqa: RUF023

    def __init__(
        self,
        boxes: ArrayLike,
        scores: ArrayLike | None = None,
        labels: Iterable[object] | None = None,
        ids: ArrayLike | None = None,
        points: ArrayLike | None = None,
        size: tuple[int, int] | None = None,
        confirmed: ArrayLike | None = None,
        age: float = 0.0,
    ) -> None:
        self.boxes: NDArray[np.float32] = column("boxes", boxes, np.float32, (None, 4))
        count = len(self.boxes)
        self.scores: NDArray[np.float32] = column(
            "scores", np.ones(count) if scores is None else scores, np.float32, (count,)
        )
        self.labels = text_column("labels", [""] * count if labels is None else labels, count)
        self.ids: NDArray[np.int64] | None = None if ids is None else column("ids", ids, np.int64, (count,))
        self.points: NDArray[np.float32] | None = (
            None if points is None else column("points", points, np.float32, (count, None, 3))
        )
        self.size = size
        self.confirmed: NDArray[np.bool_] | None = (
            None if confirmed is None else column("confirmed", confirmed, np.bool_, (count,))
        )
        self.age = age

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: Rows) -> "Detections":
        index = row_index(rows)
        return Detections(
            self.boxes[index],
            self.scores[index],
            self.labels[index],
            None if self.ids is None else self.ids[index],
            None if self.points is None else self.points[index],
            self.size,
            None if self.confirmed is None else self.confirmed[index],
            self.age,
        )

    def __iter__(self) -> Iterator[Detection]:
        return (Detection(label, score, tuple(box), id) for label, score, box, id in self._rows())

    def _rows(self) -> Iterator[tuple[Any, ...]]:
        ids = [None] * len(self) if self.ids is None else self.ids.tolist()
        return zip(self.labels.tolist(), rounded(self.scores, 4), rounded(self.boxes, 2), ids, strict=True)

    def __repr__(self) -> str:
        return f"Detections({list(self)})"

    def to_plain(self) -> list[dict[str, Any]]:
        rows = [
            {"label": label, "score": score, "box": box, "id": id} for label, score, box, id in self._rows()
        ]
        if self.points is not None:
            for row, points in zip(rows, rounded(self.points, 2), strict=True):
                row["points"] = points
        return rows
