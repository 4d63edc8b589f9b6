"""Arithmetic on arrays of boxes, each a row of x1, y1, x2, y2."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]


def centres(boxes: Floats) -> Floats:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sides(boxes: Floats) -> Floats:
    """Widths and heights, kept above zero so that they can divide."""
    return np.maximum(boxes[..., 2:] - boxes[..., :2], 1e-6)


def around(centre: Floats, size: Floats) -> Floats:
    """The boxes with these centres, widths and heights."""
    return np.concatenate([centre - size / 2, centre + size / 2], axis=-1)


def iou(ours: Floats, theirs: Floats) -> Floats:
    """Intersection over union, with a row for each of `ours` and a column for each of `theirs`."""
    a, b = ours.T[:, :, None], theirs.T[:, None, :]
    width = np.maximum(np.minimum(a[2], b[2]) - np.maximum(a[0], b[0]), 0)
    height = np.maximum(np.minimum(a[3], b[3]) - np.maximum(a[1], b[1]), 0)
    shared: Floats = width * height
    return shared / (sides(ours).prod(1)[:, None] + sides(theirs).prod(1) - shared)


def pair_off(cost: Floats, limit: float) -> tuple[Indices, Indices]:
    """Pair rows with columns, cheapest first, each at most once and none dearer than `limit`."""
    rows, columns = np.nonzero(cost <= limit)
    order = np.argsort(cost[rows, columns], kind="stable")
    pairs: dict[int, int] = {}
    taken: set[int] = set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in pairs and column not in taken:
            pairs[row] = column
            taken.add(column)
    return np.array(list(pairs), np.intp), np.array(list(pairs.values()), np.intp)
