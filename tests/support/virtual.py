"""For `async def` tests that use `sf.start` in virtual time."""

import functools

import anyio

from streamflow.testing import VirtualLoop


def virtual(test):
    @functools.wraps(test)
    def run(**fixtures):
        anyio.run(functools.partial(test, **fixtures), backend_options={"loop_factory": VirtualLoop})

    return run


async def read(pipeline, stream):
    return [packet.value async for packet in pipeline.packets(stream)]
