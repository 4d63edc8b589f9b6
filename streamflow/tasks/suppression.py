"""One box for each object: across a model's candidates, and across the tiles of a frame."""

from math import ceil

import cv2
import numpy as np

from streamflow.tasks.card import Array
from streamflow.tasks.decoders.family import Candidates
from streamflow.tasks.placement import Rectangle, Size
from streamflow.values.boxes import areas, intersections

MAX_CANDIDATES = 3000
"""Suppression is quadratic, so only this many of the best candidates enter it."""

_OVERLAP = 0.25
_SEAM = 0.01
_COVERED = 0.6


def best_first(found: Candidates) -> Candidates:
    return found.rows(np.argsort(-found.scores, kind="stable")[:MAX_CANDIDATES])


def suppress(found: Candidates, iou: float) -> Candidates:
    """Drop each box that overlaps a better one of its class by more than `iou`. The best come first."""
    if len(found.scores) < 2:
        return found
    found = best_first(found)
    rectangles = found.boxes.astype(np.float64)
    rectangles[:, 2:] -= rectangles[:, :2]
    ranks = np.arange(len(rectangles), 0, -1, dtype=np.float32)  # OpenCV would drop a score of 0.
    kept = cv2.dnn.NMSBoxesBatched(rectangles, ranks, found.classes.astype(np.int32), 0, iou)  # type: ignore[arg-type]
    return found.rows(np.asarray(kept))


def tiles(frame: Size, side: int) -> list[Rectangle]:
    """Squares that cover a frame and overlap by a quarter or more; none if one would hold it all."""
    if max(frame) <= side:
        return []
    columns, rows = (_starts(length, side) for length in frame)
    return [(x, y, min(x + side, frame[0]), min(y + side, frame[1])) for y in rows for x in columns]


def _starts(length: int, side: int) -> list[int]:
    spare = max(length - side, 0)
    steps = ceil(spare / (side * (1 - _OVERLAP)))
    return [round(spare * step / max(steps, 1)) for step in range(steps + 1)]


def at_seams(boxes: Array, tile: Rectangle, frame: Size) -> Array:
    """Which boxes touch a side of their tile that is inside the frame, and so may be a part of something."""
    inner = np.not_equal(tile, (0, 0, *frame))
    near = np.abs(boxes - tile) <= max(2, _SEAM * (tile[2] - tile[0]))
    return np.asarray((near & inner).any(axis=1))


def without_parts(found: Candidates, cut: Array) -> Candidates:
    """Drop each cut box that lies mostly inside a whole or larger one of its class."""
    parts, area = np.flatnonzero(cut), areas(found.boxes)
    inside = intersections(found.boxes[parts], found.boxes) > _COVERED * area[parts, None]
    better = (~cut | (area > area[parts, None])) & (found.classes == found.classes[parts, None])
    return found.rows(np.setdiff1d(np.arange(len(area)), parts[(inside & better).any(axis=1)]))


def joined(parts: list[Candidates]) -> Candidates:
    if len(parts) == 1:
        return parts[0]
    boxes, scores, classes, points = zip(*parts, strict=True)
    marks = None if points[0] is None else np.concatenate(points)
    return Candidates(np.concatenate(boxes), np.concatenate(scores), np.concatenate(classes), marks)
