"""What the runtime asks of a recording.

A live run's output depends on its sources' data and on the choices that timing made. Each place that makes a
choice writes it under its own key and an item number. In a replay nothing is paced or dropped by the clock:
each such place looks its choice up, and waits for the data that the choice needs. Choices are positions in a
stream, not values, so they still hold when an option changes what the stages compute.
"""

from pathlib import Path
from typing import Any, Protocol

from streamflow.core.packet import Packet

Choice = int | float | str


class Recorder(Protocol):
    def choose(self, key: str, number: int, choice: Choice) -> None:
        """Note a choice. Any thread may call it, and it never blocks."""

    async def keep(self, source: str, packet: Packet[Any]) -> None:
        """Store a source's packet. Waits only if the disk is behind."""


class Script(Protocol):
    @property
    def live(self) -> bool:
        """Whether the recorded run was."""

    def choice(self, key: str, number: int) -> Choice | None:
        """A recorded choice; None if none was made."""

    def packet(self, source: str, seq: int) -> Packet[Any] | None:
        """A source's next packet; None at the end. It blocks, and must be called in order."""

    def output(self, path: Path) -> Path:
        """Where the replay writes in place of `path`."""
