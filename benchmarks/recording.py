"""What `record=` costs a live run on 1080p."""

import tempfile
import time
from collections.abc import Iterator
from statistics import median

import streamflow as sf
from benchmarks import follow, peers
from benchmarks.figures import Figure
from streamflow import stages


def cpu(record: str | None, fps: float | None) -> float:
    frames = stages.video(peers.full_hd(150), realtime=True)
    boxes = stages.follow(frames, follow.people(frames.desync(fps=fps)).latest(max_age=2.0))
    start = time.process_time()
    sf.run(boxes, record=record)
    return time.process_time() - start


def measure() -> Iterator[Figure]:
    cpu(None, 1)
    for name, fps in (("detecting freely", None), ("detecting once a second", 1)):
        pairs = []
        for _ in range(4):
            with tempfile.TemporaryDirectory() as folder:
                pairs.append((cpu(folder, fps), cpu(None, fps)))
        recorded, plain = map(median, zip(*pairs, strict=True))
        yield Figure(f"CPU of a recorded run, {name}", recorded, "s", "unrecorded", plain, at_most=1.05)
