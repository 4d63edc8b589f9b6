"""What each kind of model costs around its invoke: at most 15% of the invoke, or 1 ms if that is more."""

import os
from collections.abc import Callable, Iterator
from statistics import median
from time import perf_counter
from typing import Any

import cv2
import numpy as np

import streamflow as sf
from benchmarks.figures import DATA, Figure
from streamflow.stages import video
from streamflow.tasks.card import Card, Invoke, Task
from streamflow.tasks.classifier import PictureClassifier, Ranking
from streamflow.tasks.decoding import Decoding
from streamflow.tasks.detector import Detector
from streamflow.tasks.landmarks import Landmarks
from streamflow.tasks.listener import SoundClassifier
from streamflow.tasks.metadata import read_metadata
from streamflow.tasks.picture import Stated
from streamflow.tasks.placement import Placement
from streamflow.tasks.segmenter import Segmenter

ROUNDS = 100

TASKS: dict[str, Callable[[Card], Task]] = {
    "coco": lambda card: Detector(card, Stated(), Decoding(card)),
    "face": lambda card: Detector(card, Stated(), Decoding(card)),
    "face-near": lambda card: Detector(card, Stated(), Decoding(card)),
    "imagenet": lambda card: PictureClassifier(card, Stated(), Ranking(card)),
    "pose": lambda card: Landmarks(card, Stated(), 0.3),
    "face-mesh": lambda card: Landmarks(card, Stated(), 0.3),
    "deeplab": lambda card: Segmenter(card, Stated()),
    "selfie": lambda card: Segmenter(card, Stated()),
    "yamnet": lambda card: SoundClassifier(card, Ranking(card)),
}


def measure() -> Iterator[Figure]:
    os.environ["STREAMFLOW_MODELS"] = str(DATA / "models")
    cv2.setNumThreads(1)
    frames = sf.collect(video(DATA / "video/signer.mkv"))[:ROUNDS]
    sounds = list(np.random.default_rng(0).uniform(-1, 1, (ROUNDS, 15600)).astype(np.float32))
    for name, make in TASKS.items():
        with sf.Model(name, threads=1) as model:
            task = make(Card(name, model.inputs, model.outputs, read_metadata(model.content), True))
            task.open(model.invoke_sync)
            around, inside = _split(task, model.invoke_sync, sounds if name == "yamnet" else frames)
        kind = "sound" if name == "yamnet" else f"{frames[0].width}×{frames[0].height} video"
        budget = max(0.15, 1 / inside)
        yield Figure(f"{name}: before and after, on {kind}", around, "ms", "invoke", inside, at_most=budget)
    for dump, size in ("yolov5", 320), ("yolov8", 320), ("ssd_raw", 300):
        yield _decoding(dump, size)


def _split(task: Task, invoke: Invoke, items: list[Any]) -> tuple[float, float]:
    """The median milliseconds outside the model, and inside it."""
    inside: list[float] = []

    def timed(*inputs: Any) -> Any:
        start = perf_counter()
        outputs = invoke(*inputs)
        inside.append(perf_counter() - start)
        return outputs

    whole = [_seconds(task, timed, item) for item in items]
    return 1e3 * median(np.subtract(whole, inside)), 1e3 * median(inside)


def _decoding(dump: str, side: int) -> Figure:
    with np.load(DATA / f"decoders/{dump}.npz") as archive:
        outputs = [archive[name] for name in archive if name != "priors"]
    size, decoding = (side, side), Decoding(Card(), threshold=0.25)
    placement = Placement.of(size, None, size, "stretch")

    def decode() -> None:
        decoding.detections(*decoding.candidates(outputs, placement), size)

    return Figure(
        f"{dump}: decoding real outputs",
        1e3 * median(_seconds(decode) for _ in range(ROUNDS)),
        "ms",
        at_most=1,
    )


def _seconds(function: Callable[..., object], *arguments: Any) -> float:
    start = perf_counter()
    function(*arguments)
    return perf_counter() - start
