"""Writes a recording on a thread of its own, committing a few times a second."""

import asyncio
import sqlite3
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self

import anyio

from streamflow.core.errors import OutputError
from streamflow.core.packet import Packet
from streamflow.core.threads import in_thread
from streamflow.graph.plan import Plan
from streamflow.recording.layout import FILE, TABLES, shapes
from streamflow.recording.values import ValueCodec
from streamflow.runtime.journal import Choice

PERIOD = 0.25
"""Seconds between commits: the most that `kill -9` loses."""
MAX_PENDING = 32
"""Sources wait for the disk when this many of their items are unwritten."""


class Writer:
    """The runtime's `Recorder`, as an async context manager."""

    def __init__(self, folder: Path, plan: Plan) -> None:
        self.on_error: Callable[[Exception], None] = lambda error: None
        self._folder = folder
        self._plan = plan
        self._choices: deque[tuple[str, int, Choice]] = deque()
        self._items: deque[tuple[str, Packet[Any]]] = deque()
        self._codecs = defaultdict[str, ValueCodec](ValueCodec)
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._error: OutputError | None = None
        self._is_empty = True

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        await in_thread(self._open)
        self._thread = threading.Thread(target=self._keep_flushing, name="streamflow recording", daemon=True)
        self._thread.start()
        return self

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        self._closing.set()
        with anyio.move_on_after(10, shield=True):
            await in_thread(self._close, kind is not None)
        if self._error and kind is None:
            raise self._error

    def choose(self, key: str, number: int, choice: Choice) -> None:
        self._choices.append((key, number, choice))

    async def keep(self, source: str, packet: Packet[Any]) -> None:
        self._is_empty = False
        self._items.append((source, packet))
        if len(self._items) >= MAX_PENDING:
            await in_thread(self._flush)

    def _open(self) -> None:
        folder = self._folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if any(folder.iterdir()):
                raise OutputError(f"{folder} is not empty. Record into a new or empty folder.")
            self._db = sqlite3.connect(folder / FILE, check_same_thread=False)
            self._db.executescript(
                "PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                f"BEGIN; {TABLES}"
            )
            self._db.execute("INSERT INTO run VALUES (?)", (self._plan.live,))
            self._db.executemany("INSERT INTO stages VALUES (?, ?)", shapes(self._plan).items())
            self._db.commit()
        except (OSError, sqlite3.Error) as error:
            raise OutputError(f"Cannot record into {folder}: {error}") from error

    def _keep_flushing(self) -> None:
        while not self._closing.wait(PERIOD):
            self._flush()

    def _flush(self) -> None:
        with self._lock:
            choices = [self._choices.popleft() for _ in range(len(self._choices))]
            items = [self._items.popleft() for _ in range(len(self._items))]
            if self._error or not (choices or items):
                return
            try:
                with self._db:
                    self._db.executemany("INSERT OR REPLACE INTO choices VALUES (?, ?, ?)", choices)
                    self._db.executemany("INSERT INTO items VALUES (?, ?, ?, ?, ?, ?)", map(self._row, items))
            except Exception as error:
                self._error = OutputError(f"Cannot record into {self._folder}: {error}")
                self._error.__cause__ = error
                with suppress(RuntimeError):
                    self._loop.call_soon_threadsafe(self.on_error, self._error)

    def _row(self, item: tuple[str, Packet[Any]]) -> tuple[Any, ...]:
        source, packet = item
        wall = packet.wall and packet.wall.isoformat()
        return source, packet.seq, packet.time, wall, *self._codecs[source].encode(packet.value)

    def _close(self, failed: bool) -> None:
        self._thread.join()
        self._flush()
        with closing(self._db), suppress(sqlite3.Error):
            self._db.execute("PRAGMA journal_mode = DELETE")  # One file, which opens on a read-only disk too.
        if failed and self._is_empty:  # The run never started, so leave the folder free for the next try.
            (self._folder / FILE).unlink()
