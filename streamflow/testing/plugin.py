"""The pytest plugin. Installing streamflow registers it."""

import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from streamflow.testing.harness import Harness


class _Unrewritten:
    """Imports streamflow's modules as they are.

    pytest rewrites the asserts of every package that has a plugin. Stages import modules on their own threads,
    and some releases of Python 3.11 can raise SystemError when two threads parse at once.
    """

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("streamflow.") else None


def pytest_configure(config: pytest.Config) -> None:
    sys.meta_path.insert(0, finder := _Unrewritten())
    config.add_cleanup(lambda: sys.meta_path.remove(finder))


@pytest.fixture
def harness() -> Iterator["Harness"]:
    """A `Harness` for an `async def` test, under anyio's plugin or pytest-asyncio."""
    from streamflow.testing.harness import Harness

    with Harness() as harness:
        yield harness
