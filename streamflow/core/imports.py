"""Imports that are put off until they are needed."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from streamflow.core.errors import MissingExtra


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or raise `MissingExtra` with its install command."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"{module} is not installed. In streamflow's clone, run: pip install '.[{extra}]'"
        ) from error


def lazy(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A `__getattr__` for `package` that imports each name from its home module on first use."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(homes[name], package), name)
        setattr(sys.modules[package], name, value)
        return value

    return find
