"""Small stages for tests of graphs."""

import streamflow as sf


@sf.stage
def same(item):
    return item


@sf.stage
def pair(first, second):
    return first, second


@sf.stage(inline=True)
def apply(item, *, function):
    return function(item)


@sf.stage(inline=True)
def keep(item, *, into):
    into.append(item)
    return item


@sf.stage(restamps=True)
async def batches(items: sf.In, out: sf.Out, *, size):
    held = []
    async for packet in items:
        held.append(packet.value)
        if len(held) == size:
            await out.send(tuple(held))
            held.clear()


def assert_counts_add_up(report):
    for edge in report.edges:
        assert edge.waiting == 0, edge
        assert edge.offered == edge.delivered + sum(edge.drops.values()), edge
