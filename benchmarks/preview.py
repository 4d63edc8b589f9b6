"""What viewers cost a live 1080p pipeline: none, a stalled one, and one that keeps up."""

import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from urllib.parse import urlsplit

import anyio

import streamflow as sf
from benchmarks.figures import Figure
from streamflow.stages import preview, scene

SECONDS = 6
FPS = 30


def stall(viewer: socket.socket) -> None:
    """Reads nothing, like a browser on a phone that has gone to sleep."""


def keep_up(viewer: socket.socket) -> None:
    with suppress(OSError):
        while viewer.recv(1 << 20):
            pass


async def watched(behave: Callable[[socket.socket], None] | None) -> tuple[int, float, float, float]:
    """Frames lost, the 99th percentile of their age in ms, ms of CPU a frame, and ms to close."""
    shown = preview(scene(seconds=None, fps=FPS, size=(1920, 1080), realtime=True), port=0)
    with socket.socket() as viewer:
        async with sf.start(shown) as pipeline:
            if behave:
                viewer.connect(("127.0.0.1", urlsplit(pipeline.report().stages["preview"].notes["url"]).port))
                viewer.sendall(b"GET /stream.mjpg HTTP/1.1\r\nHost: localhost\r\n\r\n")
                threading.Thread(target=behave, args=(viewer,), daemon=True).start()
            async for packet in pipeline.packets(shown):
                if packet.time < 1:  # A second to warm up.
                    cpu = time.process_time()
                elif packet.time >= 1 + SECONDS:
                    break
            cpu, closing, report = time.process_time() - cpu, time.perf_counter(), pipeline.report()
        closing = time.perf_counter() - closing
    age = report.edges[0].age_p99 or 0.0
    return sum(report.drops.values()), age * 1e3, cpu / SECONDS / FPS * 1e3, closing * 1e3


def measure() -> Iterator[Figure]:
    _, base_age, base_cpu, _ = anyio.run(watched, None)
    lost, age, cpu, closing = anyio.run(watched, stall)
    yield Figure("1080p frames lost to a stalled browser", lost, at_most=0)
    yield Figure("Age of frames with a stalled browser, p99", age, "ms", "with no browser", base_age)
    yield Figure("CPU a frame with a stalled browser", cpu, "ms", "with no browser", base_cpu)
    yield Figure("Stopping with a stalled browser", closing, "ms", at_most=500)
    lost, _, cpu, _ = anyio.run(watched, keep_up)
    yield Figure("1080p frames lost to a watching browser", lost, at_most=0)
    yield Figure("CPU a frame with a watching browser", cpu, "ms", "with no browser", base_cpu)
