"""How old the picture on screen is after a minute of a 25 fps RTSP camera and a 100 ms model.

Each picture holds the time at which it was taken, so the age covers encoding, the server and decoding.
Both readers watch the same camera at the same time.
"""

import statistics
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import cv2

import streamflow as sf
from benchmarks.figures import Figure
from streamflow.stages import video
from tests.support.rtsp import Camera, Server, stamp_of

MODEL_SECONDS = 0.1
SIZE = 1280, 720


def ours(url: str, seconds: float) -> float:
    ages: deque[float] = deque(maxlen=50)

    @sf.stage
    def model(frame: sf.Frame) -> bool:
        frame.resized(300, 300)
        time.sleep(MODEL_SECONDS)
        return True

    @sf.stage
    def show(frame: sf.Frame, found: bool | None) -> None:
        ages.append(stamp_of(frame.rgb()))

    frames = video(url)
    sf.run(show(frames, model(frames.desync()).latest()), duration=seconds)
    return statistics.median(ages)


def opencv_loop(url: str, seconds: float) -> float:
    ages: deque[float] = deque(maxlen=20)
    capture = cv2.VideoCapture(url)
    end = time.monotonic() + seconds
    while time.monotonic() < end and (pixels := capture.read()[1]) is not None:
        cv2.resize(pixels, (300, 300))
        time.sleep(MODEL_SECONDS)
        ages.append(stamp_of(pixels))
    capture.release()
    return statistics.median(ages)


def measure(seconds: float = 60.0) -> Iterator[Figure]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Server("mediamtx", folder) as server,
        Camera(server.url(), size=SIZE, gop=25, stamp=True),
        ThreadPoolExecutor(1) as pool,
    ):
        peer = pool.submit(opencv_loop, server.url(), seconds)
        age, theirs = 1000 * ours(server.url(), seconds), 1000 * peer.result()
    what = f"Age of the shown frame after {seconds:g} s of 720p RTSP with a 100 ms model"
    yield Figure(what, age, "ms", at_most=150)
    yield Figure(what, age, "ms", "cv2.VideoCapture loop", theirs, at_most=0.5)
