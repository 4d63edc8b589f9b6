"""Small apps over stages of the tests' own, and the command as a user calls it."""

import json
import subprocess
import sys
import textwrap

STAGES = '''
import asyncio
import os
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Literal

import anyio
from pydantic import Field

import streamflow as sf


@sf.stage(live=lambda options: options["realtime"])
async def numbers(out: sf.Out[int], *, source: str | Path, realtime: bool = False, every: float = 0.01):
    """The numbers in a text file."""
    start = sf.context().now() if realtime else 0
    for at, word in enumerate(Path(source).read_text().split()):
        await out.send(int(word), time=start + at * every)


@sf.stage(live=False)
async def count(out: sf.Out[int], *, to: int = 3):
    sf.context().note(total=to)
    for n in range(to):
        await out.send(n, time=n / 10)


@sf.stage(live=True)
async def camera(out: sf.Out[int], *, frames: int = 5, refused: bool = False):
    if refused:
        raise sf.SourceError("wrong password")
    for n in range(frames):
        await out.send(n, time=n / 10)


@sf.stage
async def wait(n, *, seconds: float, shared: bool = False):
    """Take time over each item; if `shared`, on one device for all copies."""
    key = "device" if shared else object()
    async with sf.context().share(key, lambda: nullcontext(asyncio.Lock())) as device, device:
        await anyio.sleep(seconds)
    return n


@sf.stage
async def hold(item: sf.Packet, *, at: int, until: Path):
    while item.seq == at and not until.exists():
        await anyio.sleep(0.05)
    return item.value


@sf.stage
class SlowToOpen:
    async def __aenter__(self):
        await anyio.sleep(3600)

    async def __aexit__(self, *_):
        pass

    async def __call__(self, n):
        return n


@sf.stage
def process(n) -> int:
    return os.getpid()


@sf.stage
def scale(n: int, *, by: int = 1, password: str = "", url: str = "") -> int:
    """Multiply by `by`."""
    return n * by


@sf.stage
def invert(n: int) -> float:
    return 1 / n


@sf.stage
def fail_once(n: int, *, at: int, marker: Path) -> int:
    if n == at and not marker.exists():
        marker.touch()
        raise RuntimeError("a passing fault")
    return n


@sf.stage
def pair(a, b):
    return [a, b]


@sf.stage
def shout(text: str) -> str:
    return text.upper()


@sf.stage
def options(
    n,
    *,
    text: str = "",
    number: float = 0.0,
    whole: Annotated[int, Field(gt=0)] = 1,
    flag: bool = False,
    file: Path | None = None,
    files: list[Path] = (),
    model: str | Path = "",
    source: int | str | Path = "",
    only: list[str] | None = None,
    points: list[tuple[float, float]] = (),
    mode: Literal["fast", "exact"] = "fast",
    token: int = 0,
    free=None,
):
    return n
'''


def write_app(folder, stages, rest="", name="app.yaml"):
    """An app whose first stage is on line 3, with the module `mine` beside it."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "mine.py").write_text(STAGES)
    body = textwrap.indent(textwrap.dedent(stages).strip("\n"), "  ")
    (folder / name).write_text(f"version: 1\nstages:\n{body}\n{textwrap.dedent(rest)}", encoding="utf-8")
    return folder / name


def command(*arguments):
    return [sys.executable, "-m", "streamflow", *map(str, arguments)]


def streamflow(*arguments, **options):
    """Run the command in a process of its own."""
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=100, **options)


def values(lines):
    return [json.loads(line)["value"] for line in lines.splitlines()]
