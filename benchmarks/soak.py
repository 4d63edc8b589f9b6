"""Twenty minutes of a camera that is killed every 30 s: what does the reader leak?"""

import asyncio
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import psutil

import streamflow as sf
from benchmarks.figures import Figure
from streamflow.stages import health, video
from tests.support.rtsp import Camera, Server

SIZES = (640, 360), (480, 270)


class Usage(NamedTuple):
    memory: int
    threads: int
    descriptors: int


@sf.stage
def look(frame: sf.Frame) -> float:
    return float(frame.resized(300, 300).mean() + frame.rgb()[0, 0, 0])


async def soak(server: Server, camera: Camera, kills: int, period: float) -> tuple[list[Usage], int]:
    """The process's usage before each kill and at the end, and how often the camera came back."""
    process, usages = psutil.Process(), []
    frames = video(server.url())
    async with sf.start(look(frames), health(frames)) as pipeline:
        for kill in range(kills + 1):
            await asyncio.sleep(period)
            usages.append(Usage(process.memory_info().rss, process.num_threads(), process.num_fds()))
            if kill < kills:
                await asyncio.to_thread(restart, server, camera, kill)
        return usages, pipeline.report().stages["video"].notes["reconnects"]


def restart(server: Server, camera: Camera, kill: int) -> None:
    """Every second time the server goes too, and the camera returns in another size."""
    camera.kill()
    if kill % 2:
        server.kill()
        server.start()
    camera.start(size=SIZES[kill % 2])


def measure(minutes: float = 20.0, period: float = 30.0) -> Iterator[Figure]:
    kills = round(minutes * 60 / period) - 1
    with (
        tempfile.TemporaryDirectory() as folder,
        Server("mediamtx", folder) as server,
        Camera(server.url(), size=SIZES[0], gop=25, sound="aac") as camera,
    ):
        usages, reconnects = asyncio.run(soak(server, camera, kills, period))
    first, *later = usages[1:]  # From the end of the first minute.
    most = Usage(*map(max, zip(*later, strict=True)))
    what = f"Soak of {minutes:g} minutes"
    yield Figure(f"{what}: reconnects", reconnects, "", "kills", kills, at_least=1)
    yield Figure(
        f"{what}: most memory", most.memory / 1e6, "MB", "after a minute", first.memory / 1e6, at_most=1.05
    )
    yield Figure(f"{what}: most threads", most.threads, "", "after a minute", first.threads, at_most=1)
    yield Figure(
        f"{what}: most descriptors", most.descriptors, "", "after a minute", first.descriptors, at_most=1
    )
