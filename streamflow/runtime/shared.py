"""Resources that stages, and copies of an app, use together: model pools, the web server."""

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import anyio

T = TypeVar("T")

CLOSE_LIMIT = 1.0


@dataclass
class _Entry:
    users: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    stack: AsyncExitStack | None = None
    value: Any = None


class Shared:
    """Give one to several `start` calls, and their stages share models.

    A resource closes when its last user leaves; but within `async with Shared()`, only at the end of the block.
    """

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        self._keeper: AsyncExitStack | None = None

    async def __aenter__(self) -> Self:
        self._keeper = AsyncExitStack()
        return self

    async def __aexit__(self, *outcome: object) -> None:
        keeper, self._keeper = self._keeper, None
        if keeper:
            with anyio.move_on_after(CLOSE_LIMIT, shield=True):
                await keeper.aclose()

    @asynccontextmanager
    async def use(
        self, key: Hashable, factory: Callable[[], AbstractAsyncContextManager[T]]
    ) -> AsyncIterator[T]:
        """The first user of `key` enters `factory()` and the last exits it, so it must hold no cancel scope."""
        entry = self._entries.setdefault(key, _Entry())
        entry.users += 1
        async with AsyncExitStack() as leaving:
            leaving.push_async_callback(self._leave, key, entry)
            async with entry.lock:
                if entry.stack is None:
                    stack = AsyncExitStack()
                    entry.value = await stack.enter_async_context(factory())
                    entry.stack = stack
                    if self._keeper:
                        entry.users += 1
                        self._keeper.push_async_callback(self._leave, key, entry)
            yield entry.value

    async def _leave(self, key: Hashable, entry: _Entry) -> None:
        entry.users -= 1
        if entry.users:
            return
        async with entry.lock:  # A newcomer waits until the old one has let go of its port or device.
            stack, entry.stack = entry.stack, None
            if stack is not None:
                await stack.aclose()
            if not entry.users:
                self._entries.pop(key, None)
