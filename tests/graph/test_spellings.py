"""The ways in which a signature may be written."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

import streamflow as sf
from streamflow.testing import simulate

if TYPE_CHECKING:
    import numpy as np

    from streamflow import Packet


def test_a_source_needs_no_annotation():
    @sf.stage
    async def plain(out, *, to):
        await out.send(to)

    @sf.stage(live=False)
    async def declared(output):
        await output.send(2)

    assert simulate(sf.merge(plain(1), declared())).values == [1, 2]


def test_names_imported_only_for_type_checkers_keep_their_meaning():
    @sf.stage
    def stamps(packet: Packet[np.ndarray], other: np.typing.NDArray[np.uint8] | None):
        return packet.seq, other

    numbers = sf.feed([5])
    assert simulate(stamps(numbers, sf.stage(lambda _: sf.SKIP)(numbers))).values == [(0, None)]


def test_a_packet_of_an_optional_value_is_still_a_packet():
    @sf.stage
    def unpack(packet: sf.Packet[int | None], other: sf.Packet[int | None]):
        return packet.seq, packet.value, other.value

    stream = unpack(sf.feed([None, sf.SKIP, 7]), sf.feed([sf.SKIP, 1]).latest())
    assert simulate(stream).values == [(0, None, None), (1, None, 1), (2, 7, 1)]


def test_latest_is_refused_by_a_bare_packet_port():
    @sf.stage
    def late(item, result: sf.Packet): ...

    numbers = sf.feed([1])
    with pytest.raises(sf.GraphError, match=r"Packet \| None"):
        late(numbers, numbers.latest())


def test_an_object_with_an_async_call_is_awaited():
    class Doubler:
        async def __call__(self, n: int) -> int:
            return 2 * n

    assert simulate(sf.stage(Doubler())(sf.feed([1, 2]))).values == [2, 4]


def test_merge_refuses_unlike_types():
    @sf.stage
    def text(n) -> str: ...

    @sf.stage
    def number(n) -> int: ...

    items = sf.feed([1])
    with pytest.raises(sf.GraphError, match=r"'text' gives str.*'number' gives int"):
        sf.merge(text(items), number(items))
