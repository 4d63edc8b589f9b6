"""How boxes move from one grey picture to the next, by sparse Lucas-Kanade flow.

A box holds some background, and poles and other people pass in front of it, so its points disagree.
The camera's own motion is taken out first. Then the points vote, and those that stayed with the
background count for less. Boxes are in 0-1 of the picture.
"""

import os
from functools import cached_property
from math import ceil, sqrt
from typing import NamedTuple

import cv2
import numpy as np

from streamflow.values.boxes import Boxes, around, centres
from streamflow.values.frame import Frame
from streamflow.values.scaling import Pixels
from streamflow.vision.matching import Indices, sides

# On pictures this small, OpenCV's thread pool costs more CPU than the work it shares out, and stages have
# threads of their own. There is no setting for a single call.
if "OPENCV_FOR_THREADS_NUM" not in os.environ:
    cv2.setNumThreads(1)


def _grid(columns: int, rows: int, x: float, y: float) -> Boxes:
    points = np.stack(np.meshgrid(np.linspace(-x, x, columns), np.linspace(-y, y, rows)), axis=-1)
    return points.reshape(-1, 2).astype(np.float32)


_INNER = _grid(3, 5, 0.25, 0.33)
_SPARSE = _grid(2, 3, 0.2, 0.3)  # In a crowd.
_OUTLINE = _grid(4, 4, 0.48, 0.48)  # For an object with nothing to hold on to but its corners.
_SCENE = _grid(6, 5, 0.42, 0.4) + np.float32(0.5)
_NO_MOTION = np.eye(2, 3, dtype=np.float32)

_FIXED = 0.04  # If a smaller share of the picture changes, the camera has not moved.
_CROWD = 40
_BACKGROUND_VOTE = 0.1
_TEXTURE = 1e-3  # The least contrast that a point needs, as OpenCV measures it.
_BORDER = 36  # Pixels around a point that flow can reach.
_WEAK = 0.3  # A box with less support is searched for,
_SEARCHES = 8  # but no more than so many on one frame,
_FIT = 0.8  # and a place must correlate this well.


def small_grey(frame: Frame, pixels: int) -> Pixels:
    """The frame's brightness, shrunk by a whole factor to at most this many pixels."""
    factor = ceil(sqrt(frame.width * frame.height / pixels))
    return frame.grey(max(frame.width // factor, 1), max(frame.height // factor, 1))


class Moved(NamedTuple):
    boxes: Boxes
    shifts: Boxes
    """How far each moved against the background."""
    support: Boxes
    """The share of its points that agree. At 0 it was lost, and has moved as guessed."""


class Flow:
    """The motion between two grey pictures of one size."""

    def __init__(self, before: Pixels, after: Pixels) -> None:
        self._before, self._after = before, after
        self._pixels = np.array(before.shape[::-1], np.float32)

    def carry(self, boxes: Boxes, guess: Boxes) -> Moved:
        """Where `boxes` went. `guess` is the shift expected of each against the background."""
        grid = _INNER if len(boxes) <= _CROWD else _SPARSE
        moved = self._vote(boxes, guess, grid)

        def retry(rows: Indices, guesses: Boxes, grid: Boxes) -> None:
            if len(rows):
                again = self._vote(boxes[rows], guesses, grid)
                better = again.support > moved.support[rows]
                for ours, theirs in zip(moved, again, strict=True):
                    ours[rows[better]] = theirs[better]

        retry(lost := np.flatnonzero(moved.support == 0), guess[lost], _OUTLINE)
        weak = np.argsort(moved.support)[:_SEARCHES]
        weak = weak[moved.support[weak] < _WEAK]
        leaps = np.reshape([self._search(boxes[row], moved.shifts[row]) for row in weak], (-1, 2))
        far = np.isfinite(leaps[:, 0])
        retry(weak[far], leaps[far], grid)
        return moved

    def drift(self, boxes: Boxes, shifts: Boxes) -> Boxes:
        """Where `boxes` would go with the camera and these shifts, not looking at them."""
        middle = (centres(boxes) * self._pixels @ self._camera[:, :2].T + self._camera[:, 2]) / self._pixels
        return around(middle + shifts, sides(boxes) * np.hypot(*self._camera[0, :2]))

    def _search(self, box: Boxes, known: Boxes) -> Boxes:
        """A shift too long for flow, by sliding the box's middle about. NaN if none but `known` fits well."""
        middle, size = (box[:2] + box[2:]) / 2 * self._pixels, np.abs(box[2:] - box[:2]) * self._pixels
        step = max(int(size.min()) // 16, 1)
        pan = self._camera[:, :2] @ middle + self._camera[:, 2] - middle
        patch, corner = _cut(self._before, middle, 0.4 * size, step)
        field, origin = _cut(self._after, middle + pan, 0.4 * size + max(size.min(), 24), step)
        if min(patch.shape) >= 4 and patch.shape[0] <= field.shape[0] and patch.shape[1] <= field.shape[1]:
            _, fit, _, best = cv2.minMaxLoc(cv2.matchTemplate(field, patch, cv2.TM_CCOEFF_NORMED))
            shift: Boxes = origin + np.multiply(best, step) - corner - pan
            if (
                fit > _FIT
                and patch.min() < patch.max()
                and np.abs(shift - known * self._pixels).max() > 2 * step
            ):
                return shift / self._pixels
        return np.full(2, np.nan)

    @cached_property
    def _camera(self) -> Boxes:
        """The 2 × 3 matrix that moves the background: pan, zoom and roll."""
        changed = cv2.absdiff(self._before[::4, ::4], self._after[::4, ::4]) > 10
        if np.count_nonzero(changed) < _FIXED * changed.size:
            return _NO_MOTION
        start = _SCENE * self._pixels / 2
        end, good = _trace(cv2.pyrDown(self._before), cv2.pyrDown(self._after), start, start.copy(), 11)
        if good.sum() >= 8:
            matrix, agree = cv2.estimateAffinePartial2D(
                2 * start[good], 2 * end[good], ransacReprojThreshold=0.7, maxIters=50
            )
            if agree.sum() >= 8:
                return np.asarray(matrix, np.float32)
        return _NO_MOTION

    def _vote(self, boxes: Boxes, guess: Boxes, grid: Boxes) -> Moved:
        turn, pan = self._camera[:, :2].T, self._camera[:, 2]
        middle = (centres(boxes) * self._pixels - 0.5).astype(np.float32)
        size = (sides(boxes) * self._pixels).astype(np.float32)
        guess = (guess * self._pixels).astype(np.float32)
        arms = grid * size[:, None]
        start = middle[:, None] + arms
        still = start @ turn + pan
        end, good = _trace(self._before, self._after, start, still + guess[:, None], 7)
        good &= good.sum(1, keepdims=True) >= 2
        moves = np.where(good[..., None], end - still, 0)

        x, y = moves[..., 0], moves[..., 1]
        votes = good * np.where(x * x + y * y < 1, np.float32(_BACKGROUND_VOTE), np.float32(1))
        tolerance = np.maximum(0.08**2 * size.prod(1), 0.25)[:, None, None]
        apart = (x[:, :, None] - x[:, None]) ** 2 + (y[:, :, None] - y[:, None]) ** 2
        alike = 1 / (1 + apart / tolerance) ** 2
        winner = ((alike @ votes[..., None])[..., 0] * good).argmax(1)
        agree = alike[np.arange(len(boxes)), winner] * good
        shift, growth = _fit(arms, moves, votes * agree)

        support = agree.mean(1)
        shift = np.where(support[:, None] > 0, shift, guess)
        arrived = (middle @ turn + pan + shift + 0.5) / self._pixels
        grown = size * (np.hypot(*turn[0]) + growth[:, None]) / self._pixels
        return Moved(around(arrived, grown), shift / self._pixels, support)


def _cut(grey: Pixels, middle: Boxes, reach: Boxes, step: int) -> tuple[Pixels, Indices]:
    """Every `step`th pixel within `reach` of `middle`, and where the first of them is."""
    low, high = (np.maximum(edge, 0).astype(np.intp) for edge in (middle - reach, middle + reach))
    return grey[low[1] : high[1] : step, low[0] : high[0] : step], low


def _trace(
    before: np.ndarray, after: np.ndarray, start: Boxes, guess: Boxes, window: int
) -> tuple[Boxes, np.ndarray]:
    """Where the points went, and which of them still look as they did."""
    # Most of the cost is in building pyramids, so only the part near the points is handed over.
    x, y, width, height = cv2.boundingRect(np.concatenate([start, guess]).reshape(-1, 2).clip(0, 1e5))
    left, top = (
        max(min(at, side) - _BORDER, 0) & ~3 for at, side in zip((x, y), before.shape[::-1], strict=True)
    )
    near = np.s_[top : y + height + _BORDER, left : x + width + _BORDER]
    corner = np.array([left, top], np.float32)
    end, found, error = cv2.calcOpticalFlowPyrLK(
        before[near],
        after[near],
        start.reshape(-1, 2) - corner,
        guess.reshape(-1, 2) - corner,
        winSize=(window, window),
        maxLevel=2,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03),
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        minEigThreshold=_TEXTURE,
    )
    return (corner + end).reshape(start.shape), ((found == 1) & (error < 40)).reshape(start.shape[:-1])


def _fit(arms: Boxes, moves: Boxes, weights: Boxes) -> tuple[Boxes, Boxes]:
    """Each box's shift and growth, by weighted least squares. Growth that may be noise is shrunk away."""
    weights = weights / (weights.sum(1, keepdims=True) + 1e-9)
    mean_arm, mean_move = weights[:, None] @ arms, weights[:, None] @ moves
    arms, moves = arms - mean_arm, moves - mean_move

    def mean_dot(a: Boxes, b: Boxes) -> Boxes:
        mean: Boxes = np.einsum("nk,nki,nki->n", weights, a, b)
        return mean

    spread = mean_dot(arms, arms) + 1e-9
    growth = mean_dot(arms, moves) / spread
    count = 1 / ((weights**2).sum(1) + 1e-9)
    variance = np.maximum(mean_dot(moves, moves) / spread - growth**2, 0) / np.maximum(2 * count - 3, 0.01)
    growth = (growth**3 / (growth**2 + 4 * variance + 1e-12)).clip(-0.15, 0.15) * (count > 3)
    return mean_move[:, 0] - growth[:, None] * mean_arm[:, 0], growth
