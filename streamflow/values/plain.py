"""Turns any value that a stage emits into data that JSON can hold."""

import base64
import dataclasses
import json
from collections import deque
from collections.abc import Mapping, Set
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from math import isfinite
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np

from streamflow.core.errors import OutputError

_ENCODER = json.JSONEncoder(allow_nan=False, default=lambda value: _unwrap(value))


def plain(value: object) -> Any:
    """`value` as dicts, lists, strings, numbers and None. NaN and infinity, which JSON lacks, become None.

    A class takes part by having a `to_plain()` method. Raises `OutputError` for one that cannot.
    """
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float):
        return float(value) if isfinite(value) else None
    if isinstance(value, dict):
        return {_key(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    return plain(_unwrap(value))


def to_json(value: object) -> str:
    """`plain(value)` as one line of JSON."""
    try:
        return _ENCODER.encode(value)  # Walks the value in C, which is several times faster.
    except (TypeError, ValueError):  # It met NaN, or a key that is not text.
        return _ENCODER.encode(plain(value))


def _key(key: object) -> str:
    simple = plain(key)
    return simple if isinstance(simple, str) else json.dumps(simple)


def _unwrap(value: Any) -> Any:
    """One step towards plain data."""
    if hasattr(value, "to_plain"):
        return value.to_plain()
    match value:
        case np.ndarray() | np.generic():
            return value.tolist()
        case Enum():
            return value.value
        case str():
            return str.__str__(value)
        case int():
            return int(value)
        case Mapping():
            return dict(value)
        case Set():
            return sorted(value, key=to_json)  # A set's own order differs from run to run.
        case range() | deque():
            return list(value)
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case PurePath() | UUID() | Decimal():
            return str(value)
        case bytes() | bytearray():
            return base64.b64encode(value).decode()
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):
        return value.model_dump()
    raise OutputError(
        f"A value of type {type(value).__name__} cannot be written as JSON. "
        "Give its class a to_plain() method, or turn it into a dict in a stage before this one."
    )
