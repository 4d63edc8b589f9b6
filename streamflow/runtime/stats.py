"""The counters that a run keeps. Each takes constant memory, however long the run."""

from collections import Counter, deque
from collections.abc import Callable
from typing import Any

RECENT = 1024
"""Medians and percentiles are of this many most recent items."""


class StageStats:
    __slots__ = (
        "busy",
        "concurrency",
        "drops",
        "errors",
        "gaps",
        "notes",
        "sample",
        "sent",
        "taken",
        "times",
    )

    def __init__(self) -> None:
        self.taken = self.sent = self.gaps = self.errors = 0
        self.concurrency = 1
        self.busy = 0.0
        self.times: deque[float] = deque(maxlen=RECENT)
        self.sample: Callable[[float], None] = self.times.append
        self.drops = Counter[str]()
        self.notes: dict[str, Any] = {}

    def worked(self, seconds: float) -> None:
        self.busy += seconds
        self.sample(seconds)


class EdgeStats:
    """An edge that may drop: `offered` is `delivered`, plus the drops, plus what still waits."""

    def __init__(self, source: str, target: str, kind: str) -> None:
        self.source = source
        self.target = target
        self.kind = kind
        self.offered = self.delivered = 0
        self.drops = Counter[str]()
        self.ages: deque[float] = deque(maxlen=RECENT)

    def drop(self, reason: str, count: int = 1) -> None:
        if count:
            self.drops[reason] += count
