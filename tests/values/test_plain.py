import enum
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import PurePosixPath
from types import MappingProxyType

import numpy as np
import pytest

import streamflow as sf
from streamflow.values.event import Event, Events, events_in
from streamflow.values.plain import plain, to_json


@dataclass
class Reading:
    where: PurePosixPath
    levels: np.ndarray


class Colour(enum.Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.float32(0.5), 0.5),
        (np.bool_(True), True),
        (np.arange(4).reshape(2, 2), [[0, 1], [2, 3]]),
        ([float("nan"), np.array([np.inf, 1.0])], [None, [None, 1.0]]),
        ({np.int64(3): "a", None: "b", (1, 2): "c"}, {"3": "a", "null": "b", "[1, 2]": "c"}),
        (MappingProxyType({"a": {"y", "x"}}), {"a": ["x", "y"]}),
        (Reading(PurePosixPath("/a"), np.ones(1)), {"where": "/a", "levels": [1.0]}),
        (Colour.RED, "red"),
        (datetime(2025, 1, 2, tzinfo=UTC), "2025-01-02T00:00:00+00:00"),
        ("line\nbreak \u2028 café \udcff", "line\nbreak \u2028 café \udcff"),
        (
            Event("enter", "door", 1.5, {"id": np.int64(2)}),
            {"kind": "enter", "name": "door", "time": 1.5, "data": {"id": 2}},
        ),
    ],
)
def test_values_become_one_line_of_strict_json(value, expected):
    (line,) = to_json(value).encode().decode().splitlines()
    assert json.loads(line, parse_constant=pytest.fail) == plain(value) == expected


def test_unknown_type_is_refused_with_the_mend():
    with pytest.raises(sf.Error, match=r"type object.*to_plain"):
        to_json({"a": [object()]})


def test_events_are_flattened_in_order():
    a, b, c = (Event("enter", name, 0.0) for name in "abc")
    assert events_in((Events([a, b]), c)) == (a, b, c)
    assert events_in(a) == (a,)
    assert events_in(None) == ()
