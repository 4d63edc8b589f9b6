"""Line counts and identities against the true tracks, and the CPU that the motion gate saves.

IDF1 needs a standard scorer: pip install trackeval.
"""

import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

import streamflow as sf
from benchmarks import footage
from benchmarks.figures import Figure
from benchmarks.follow import people
from streamflow.stages import follow, line, motion, track, video
from streamflow.values.boxes import iou

SIZE = (768, 576)
LINES = [(0, x / 10) for x in range(2, 10)] + [(1, y / 10) for y in range(4, 9)]
"""The axis that each line cuts, and where."""


def true_counts(axis: int, at: float) -> Counter[str]:
    """Every change of side by the feet of a true track."""
    sides, counts = {}, Counter[str]()
    for ids, boxes in footage.true_tracks():
        inside = at * SIZE[1] > boxes[:, 3] if axis else (boxes[:, 0] + boxes[:, 2]) / 2 > at * SIZE[0]
        for id, side in zip(ids, inside, strict=True):
            counts["in" if side else "out"] += sides.get(id, side) != side
            sides[id] = side
    return counts


def miscounted(results: Sequence[sf.Detections], truth: Sequence[Counter[str]]) -> int:
    wrong = 0
    for (axis, at), true in zip(LINES, truth, strict=True):
        points = [[0, at], [1, at]] if axis else [[at, 0], [at, 1]]
        crossings = sf.collect(line(replayed(results), points=points))
        ours = Counter(event.data["direction"] for events in crossings for event in events)
        wrong += (ours - true).total() + (true - ours).total()
    return wrong


def idf1(results: Sequence[sf.Detections]) -> float:
    from trackeval.metrics import Identity

    truth = footage.true_tracks()
    data = {
        "gt_ids": [ids for ids, _ in truth],
        "tracker_ids": [found.ids for found in results],
        "similarity_scores": [iou(true, ours.boxes) for (_, true), ours in zip(truth, results, strict=True)],
    }
    for side in ("gt", "tracker"):
        ids = np.concatenate(data[f"{side}_ids"])
        data |= {f"num_{side}_ids": ids.max() + 1, f"num_{side}_dets": len(ids)}
    return Identity({"PRINT_CONFIG": False}).eval_sequence(data)["IDF1"]


def replayed(results: Sequence[sf.Detections]) -> sf.Stream[sf.Detections]:
    return sf.feed(results, every=0.1, live=False)


def identities() -> Iterator[Figure]:
    truth = [true_counts(axis, at) for axis, at in LINES]
    yield Figure(f"True crossings of {len(LINES)} lines", sum(counts.total() for counts in truth))
    exact = [sf.Detections(boxes, size=SIZE) for _, boxes in footage.true_tracks()]
    frames = video(footage.PEDESTRIANS)
    found = replayed(sf.collect(people(frames)))
    for name, stream in (
        ("track on the true boxes", track(replayed(exact))),
        ("track on coco", track(found)),
        ("follow on coco", follow(frames, found.latest())),
    ):
        results = sf.collect(stream)
        yield Figure(f"Counts off, {name}", miscounted(results, truth), at_most=0 if "true" in name else None)
        yield Figure(f"IDF1, {name}", idf1(results))


def gate() -> Iterator[Figure]:
    scene, rng = next(footage.pedestrians())[0], np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "still.mp4")
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 10, SIZE)
        for _ in range(200):  # A still scene, with a sensor's noise.
            writer.write(cv2.add(scene, rng.integers(0, 8, scene.shape, np.uint8)))
        writer.release()
        costs = []
        for frames in (video(path), motion(video(path))):
            start = time.process_time()
            sf.run(people(frames))
            costs.append(time.process_time() - start)
    yield Figure("CPU on a still scene, 10 fps, with motion", costs[1], "s", "without", costs[0], at_most=0.2)


def measure() -> Iterator[Figure]:
    yield from identities()
    yield from gate()
