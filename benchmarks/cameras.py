"""Many cameras on this machine: fairness under overload, memory for each, and how many it holds.

Every camera plays the same footage in real time, and every trial lasts the whole clip.
"""

import json
import multiprocessing
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import psutil

import streamflow as sf
from benchmarks import footage
from benchmarks.figures import Figure
from benchmarks.follow import detector_by_hand, f1, people
from streamflow.graph.stream import MAX_LAG
from streamflow.stages import follow, video

RATE = 10
GOOD_F1 = 0.60
FULL_RATE = 0.99
MAX_AGE = 3.0
SECONDS = 78


@dataclass
class Trial:
    reports: list[dict[str, Any]]
    scores: list[float]
    megabytes: float
    cpu: float
    """Cores in use, in the run's second half."""

    @property
    def shown(self) -> float:
        """The share of its frames that the worst camera showed. One whose reader fell behind owes those too."""
        return min(
            r["stages"]["boxes"]["sent"] / max(r["stages"]["frames"]["sent"], (r["seconds"] - MAX_LAG) * RATE)
            for r in self.reports
        )

    @property
    def guessed(self) -> float:
        rows = [report["stages"]["boxes"] for report in self.reports]
        return sum(row["notes"].get("guessed", 0) for row in rows) / sum(row["sent"] for row in rows)


def app(cameras: dict[str, str], fps: float | None) -> str:
    stages = {
        "frames": {"use": "video", "realtime": True},
        "found": {"use": "detect", "in": {"desync": "frames", "fps": fps}, "only": ["person"]},
        "boxes": {"use": "follow", "in": ["frames", {"latest": "found", "max_age": MAX_AGE}]},
        "out": {"use": "jsonl", "in": "boxes", "path": "{each}.jsonl"},
    }
    stages["found"]["model"] = str(footage.COCO.absolute())
    return json.dumps(
        {"stages": stages, "each": {name: {"frames.source": url} for name, url in cameras.items()}}
    )


def ours(
    count: int, seconds: float, fps: float | None = None, *, one_down: bool = False, core: int | None = None
) -> Trial:
    names = [f"camera{n}" for n in range(count)]
    with tempfile.TemporaryDirectory() as folder, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        down = {"down": f"rtsp://127.0.0.1:{deaf.getsockname()[1]}/camera"} if one_down else {}
        path = Path(folder, "app.yaml")
        path.write_text(app(dict.fromkeys(names, str(footage.PEDESTRIANS.absolute())) | down, fps))
        command = [] if core is None else ["taskset", "-c", str(core)]
        command += [
            sys.executable,
            "-m",
            "streamflow",
            "run",
            path,
            f"--duration={seconds}",
            "--report=-",
            "-q",
        ]
        with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            while not Path(folder, "camera0.jsonl").exists() and process.poll() is None:
                time.sleep(0.05)
            time.sleep(seconds * 0.45)
            before = sum(process.cpu_times()[:2])
            time.sleep(seconds * 0.45)
            cpu = (sum(process.cpu_times()[:2]) - before) / (seconds * 0.45)
            megabytes = process.memory_info().rss / 1e6
            copies = json.loads(process.communicate()[0])["copies"]
        truth = [boxes for _, boxes in footage.true_tracks()]
        scores = [_score(Path(folder, f"{name}.jsonl"), truth) for name in names]
    return Trial([copies[name]["report"] for name in names], scores, megabytes, cpu)


def on_each_core(count: int, seconds: float, fps: float) -> Trial:
    """The cameras shared out among commands, each of which keeps to one core."""
    cores = psutil.Process().cpu_affinity()
    shares = [len(range(n, count, len(cores))) for n in range(min(count, len(cores)))]
    with ThreadPoolExecutor(len(cores)) as pool:
        parts = list(pool.map(lambda share, core: ours(share, seconds, fps, core=core), shares, cores))
    return Trial(
        [report for part in parts for report in part.reports],
        [score for part in parts for score in part.scores],
        sum(part.megabytes for part in parts),
        sum(part.cpu for part in parts),
    )


def _score(path: Path, truth: list[Any]) -> float:
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    return f1(([found["box"] for found in line["value"]] for line in lines), (truth[n["seq"]] for n in lines))


def opencv_loop(stride: int, frames: int, start: Any = None) -> tuple[float, float]:
    """The peer: one camera's loop, which holds each result for `stride` frames. Gives its F1 and share on time.

    It runs in real time from when the barrier `start` opens; with none, as fast as it can.
    """
    cv2.setNumThreads(1)
    people_in = detector_by_hand()
    capture, shown, on_time = cv2.VideoCapture(str(footage.PEDESTRIANS)), [], 0
    # Real cameras are not in step, so their detections do not all fall due at once.
    began = (
        time.monotonic() if start is None else start.wait() / start.parties * stride / RATE + time.monotonic()
    )
    for n in range(frames):
        if start is not None:
            time.sleep(max(0.0, began + n / RATE - time.monotonic()))
        capture.grab()
        if n % stride == 0:
            held = people_in(capture.retrieve()[1])
        shown.append(held)
        on_time += time.monotonic() - began - n / RATE <= MAX_LAG
    return f1(shown, (boxes for _, boxes in footage.true_tracks()[:frames])), on_time / frames


def peer_holds(count: int, stride: int) -> bool:
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, spawn.Pool(count) as pool:
        outcomes = pool.starmap(opencv_loop, [(stride, SECONDS * RATE, manager.Barrier(count))] * count, 1)
    return all(on_time >= FULL_RATE for _, on_time in outcomes)


def best_stride() -> int:
    """The longest that keeps `GOOD_F1` over the whole clip."""
    stride = 1
    while opencv_loop(stride + 1, len(footage.true_tracks()))[0] >= GOOD_F1:
        stride += 1
    return stride


def most(holds: Callable[[int], bool], guess: int) -> int:
    """The largest count that holds, to within a tenth."""
    good, bad, count = 0, None, max(guess, 1)
    while bad is None or bad - good > max(1, good // 10):
        good, bad = (count, bad) if holds(count) else (good, count)
        count = good + max(1, good // 4) if bad is None else max((good + bad) // 2, bad * 3 // 4)
    return good


def overload() -> Iterator[Figure]:
    one, eight = ours(1, 8), ours(8, SECONDS, one_down=True)
    found = [report["stages"]["found"]["sent"] for report in eight.reports]
    yield Figure("8 cameras and one down: frames shown by the worst", eight.shown, at_least=FULL_RATE)
    yield Figure("detections of the worst served", min(found), "", "the best", max(found), at_least=0.8)
    yield Figure("F1 of the worst", min(eight.scores))
    yield Figure("memory for each further camera", (eight.megabytes - one.megabytes) / 7, "MB", at_most=40)


def least_rate() -> float:
    """The fewest detections a second that keep `GOOD_F1` over the whole clip, with a margin for live delays."""
    truth, frames = [boxes for _, boxes in footage.true_tracks()], video(footage.PEDESTRIANS)

    def score(fps: float) -> float:
        shown = sf.collect(follow(frames, people(frames.desync(fps=fps)).latest(max_age=MAX_AGE)))
        return f1((found.boxes for found in shown), truth)

    return next((fps for fps in (0.5, 0.75) if score(fps) >= GOOD_F1 + 0.02), 1.0)


def fullest(run: Callable[[int, float, float], Trial], fps: float, guess: int) -> tuple[int, Trial]:
    trials = {}

    def holds(count: int) -> bool:
        trial = trials[count] = run(count, SECONDS, fps)
        return trial.shown >= FULL_RATE and min(trial.scores) >= GOOD_F1

    held = most(holds, guess)
    return held, trials[held or min(trials)]


def capacity() -> Iterator[Figure]:
    """Each side takes the lightest setting that keeps `GOOD_F1`."""
    fps, stride, began = least_rate(), best_stride(), time.process_time()
    opencv_loop(stride, 5 * RATE)
    guess = int(len(psutil.Process().cpu_affinity()) * 5 / (time.process_time() - began))
    theirs = most(lambda count: peer_holds(count, stride), guess * 3 // 4)
    peer = f"an OpenCV and LiteRT loop for each, at stride {stride},"
    for way, run in ("one process", ours), ("a process on each core", on_each_core):
        held, trial = fullest(run, fps, 2 * theirs)
        yield Figure(f"cameras at full rate, desync(fps={fps}), {way}", held, "", peer, theirs, at_least=2)
        yield Figure("  F1 of the worst", min(trial.scores))
        yield Figure("  frames whose boxes were guessed", trial.guessed)
        yield Figure("  cores in use", trial.cpu)


def measure() -> Iterator[Figure]:
    yield from overload()
    yield from capacity()
