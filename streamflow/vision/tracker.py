"""Gives each object an id that lasts from one detector result to the next.

    detected ──▶ unconfirmed ──▶ confirmed ──▶ forgotten, once it has been missed for MEMORY seconds
                      └──▶ forgotten, once it has been missed more than twice

`Tracker` holds the identities. Where each object is expected to be is its caller's business: `track`
goes by velocity, and `follow` by optical flow.
"""

from collections import OrderedDict
from math import inf
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamflow.core.packet import EPSILON
from streamflow.values.boxes import Boxes, centres
from streamflow.values.detections import Detections
from streamflow.vision.matching import Indices, distances, finite, pair_off

T = TypeVar("T")

MEMORY = 2.0
"""For how many seconds an object may be missed and still get its id back."""

TRACK = np.dtype(
    [
        ("id", np.int64),
        ("hits", np.int64),  # Results that held it.
        ("misses", np.int64),  # Results since the last that did.
        ("born", np.float64),
        ("seen", np.float64),
        ("score", np.float32),
        ("label", object),
        ("box", np.float64, 4),  # Where it was detected at the time `seen`.
        ("velocity", np.float64, 2),
        ("doubt", np.float64),  # The variance of flow's estimate, as a multiple of the detector's.
        ("points", object),  # Landmarks, in 0-1 of the box.
    ]
)

_RELABEL_COST = (
    0.7  # Detectors waver between car and truck, so a box in the very same place may change label.
)


class Tracker:
    def __init__(self, keep: float = 0.0) -> None:
        """Even a glimpse is remembered for `keep` seconds."""
        self._keep = keep
        self.tracks: NDArray[np.void] = np.zeros(0, TRACK)
        self._issued = 0

    def update(
        self, found: Detections, boxes: Boxes, time: float, expected: Boxes, reach: Boxes | float = 1.0
    ) -> tuple[Indices, Indices]:
        """Match a result, whose `boxes` are in the same units as `expected`, to the tracks.

        A track takes a box up to `reach` box sizes from where it is expected. Returns the old rows that
        are kept, which come first in `tracks`, and the row of each box. The caller sets `box` and `seen`.
        """
        tracks = self.tracks
        cost = distances(expected, boxes) / np.reshape(reach, (-1, 1))
        handicap = 0.05 * np.minimum(tracks["misses"], 3) + 0.3 * ~self.confirmed()
        if len(names := {*tracks["label"], *found.labels}) > 1:
            codes = {name: code for code, name in enumerate(names)}
            ours, theirs = ([codes[name] for name in labels] for labels in (tracks["label"], found.labels))
            cost += _RELABEL_COST * np.not_equal.outer(ours, theirs)
        # The handicap lets an established track choose before a lapsed or a new one.
        old, matched = pair_off(np.where(cost <= 1, cost + handicap[:, None], np.inf), 2.0)

        tracks["misses"] += 1
        tracks["misses"][old] = 0
        absent = time - tracks["seen"]
        lost = (tracks["misses"] > 1) & (absent > MEMORY) | (tracks["misses"] > 2) & ~self.confirmed()
        kept = np.flatnonzero(~lost | (absent <= self._keep + EPSILON))

        born = len(found) - len(matched)
        rows = np.full(len(found), -1)
        rows[matched] = np.searchsorted(kept, old)
        rows[rows < 0] = len(kept) + np.arange(born)
        if born or len(kept) < len(tracks):
            self.tracks = np.zeros(len(kept) + born, TRACK)
            self.tracks[: len(kept)] = tracks[kept]
            tracks, new = self.tracks, self.tracks[len(kept) :]
            new["id"] = self._issued + 1 + np.arange(born)
            new["born"] = new["seen"] = time
            self._issued += born
        tracks["hits"][rows] += 1
        tracks["score"][rows] = found.scores
        tracks["label"][rows] = found.labels
        return kept, rows

    def forget(self) -> None:
        """Drop every track. Their ids are never given out again."""
        self.tracks = self.tracks[:0]

    def confirmed(self) -> NDArray[np.bool_]:
        """Which tracks were seen three times, or twice if that spans half a second."""
        hits, span = self.tracks["hits"], self.tracks["seen"] - self.tracks["born"]
        sure: NDArray[np.bool_] = (hits >= 3) | (span >= 0.5 - EPSILON)
        return sure


class VelocityTracker:
    """Tracks without pictures: each object is expected to keep its speed."""

    def __init__(self) -> None:
        self._tracker = Tracker()

    def __call__(self, found: Detections, time: float) -> Detections:
        """`found`, with `ids` and `confirmed`."""
        found = finite(found)
        boxes = found.boxes / np.tile(found.size or (1, 1), 2)
        tracks = self._tracker.tracks
        elapsed = time - tracks["seen"]
        expected = tracks["box"] + np.tile(tracks["velocity"] * np.minimum(elapsed, MEMORY)[:, None], 2)
        # The longer ago it was seen, the further it may be; above all while its speed is unknown.
        reach = np.where(
            tracks["hits"] > 1, 0.9 + np.minimum(elapsed / 2, 0.5), 1.5 + np.minimum(3 * elapsed, 1.5)
        )
        kept, rows = self._tracker.update(found, boxes, time, expected, reach)

        tracks = self._tracker.tracks
        again = rows < len(kept)
        old = rows[again]
        elapsed = np.maximum(time - tracks["seen"][old], 1e-3)[:, None]
        speed = (centres(boxes[again]) - centres(tracks["box"][old])) / elapsed
        weight = np.maximum(1 / (tracks["hits"][old, None] - 1), elapsed / (elapsed + 1))
        tracks["velocity"][old] += weight * (speed - tracks["velocity"][old])
        tracks["box"][rows] = boxes
        tracks["seen"][rows] = time
        return found.replace(ids=tracks["id"][rows], confirmed=self._tracker.confirmed()[rows])

    def identified(self, found: Detections, time: float) -> Detections:
        """`found`, tracked here unless it has ids already."""
        return self(found, time) if found.ids is None else found


class Roster(Generic[T]):
    """A value for each id, dropped a minute after it was last put, so that memory stays bounded."""

    def __init__(self) -> None:
        self._entries: OrderedDict[int, tuple[float, T]] = OrderedDict()
        self._now = -inf

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, id: int) -> T | None:
        entry = self._entries.get(id)
        return None if entry is None else entry[1]

    def put(self, id: int, value: T, time: float) -> None:
        entries = self._entries
        if time != self._now:  # Go by the previous result, so that a pause in results forgets no one.
            while entries and next(iter(entries.values()))[0] < self._now - 60:
                entries.popitem(last=False)
            self._now = time
        entries[id] = time, value
        entries.move_to_end(id)
