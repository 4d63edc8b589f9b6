import json

import pytest

import streamflow as sf
from streamflow.stages import line, motion, trigger, zone
from streamflow.testing import delay, simulate
from streamflow.values.classes import Classes
from tests.support.sprites import oracle, people, picture, walker

DOOR = [[0.5, 0], [0.5, 1]]
YARD = [[0.25, 0], [0.75, 0], [0.75, 1], [0.25, 1]]


def passer_by():
    return sf.feed([people(walker(n)) for n in range(50)], every=0.1, live=False)


def flat(stream):
    return [event for events in simulate(stream).values for event in events]


def test_line_names_the_crossing():
    data = {"direction": "in", "id": 1, "label": "person", "counts": {"in": 1, "out": 0}}
    assert flat(line(passer_by(), points=DOOR, name="door")) == [sf.Event("cross", "door", 27 * 0.1, data)]


def test_counts_go_on_after_a_restart(tmp_path):
    door = line(passer_by(), points=DOOR, persist=str(tmp_path / "door.json"))
    assert [flat(door)[0].data["counts"]["in"] for _ in range(3)] == [1, 2, 3]
    assert json.loads((tmp_path / "door.json").read_text()) == {"version": 1, "counts": {"in": 3, "out": 0}}


def test_replay_gives_the_recorded_counts_and_leaves_the_file(tmp_path):
    path, counts = tmp_path / "door.json", []
    path.write_text('{"version": 1, "counts": {"in": 40, "out": 0}}')
    noted = sf.stage(lambda events: counts.append(events[0].data["counts"]["in"]))
    app = noted(
        line(oracle([[walker(n)] for n in range(40)])(sf.feed([picture()] * 40)), points=DOOR, persist=path)
    )
    sf.run(app, record=tmp_path / "run")
    sf.replay(tmp_path / "run", app)
    assert counts == [41, 41]
    assert json.loads(path.read_text())["counts"]["in"] == 41


def test_someone_elses_file_is_not_overwritten_with_counts(tmp_path):
    (path := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(sf.Error, match="does not hold counts"):
        sf.run(line(passer_by(), points=DOOR, persist=path))
    assert path.read_text() == "mine"


def test_two_lines_cannot_share_a_file(tmp_path):
    found, path = passer_by(), tmp_path / "door.json"
    with pytest.raises(sf.Error, match="file of its own"):
        sf.run(line(found, points=DOOR, persist=path), line(found, points=DOOR[::-1], persist=str(path)))


def test_zone_reports_a_visit():
    events = flat(zone(passer_by(), points=YARD, dwell=2))
    assert [(event.kind, round(event.time, 1)) for event in events] == [
        ("enter", 1),
        ("dwell", 3),
        ("leave", 4.5),
    ]


@pytest.mark.parametrize(
    ("stage", "options", "cause"),
    [
        (zone, {"points": DOOR}, "three or more"),
        (zone, {"points": [[0, 0], [0.5, 0.5], [1, 1]]}, "enclose an area"),
        (zone, {"points": YARD, "dwell": -1}, "dwell"),
        (zone, {"points": YARD, "anchor": "feet"}, "'bottom' or 'center'"),
        (line, {"points": [[320, 0], [320, 480]]}, "not pixels"),
        (line, {"points": [0.5, 0, 0.5, 1]}, "pairs"),
        (line, {"points": [[0.5, 0.5]] * 2}, "two different"),
        (trigger, {"only": "Glass"}, "must be a list"),
    ],
)
def test_bad_options_are_refused_before_the_run(stage, options, cause):
    with pytest.raises(sf.Error, match=cause):
        stage(passer_by(), **options)


def alarms(heard, moved, wiring, live=False, **options):
    """When the alarm goes off in 20 s, with glass heard and a thing moved at those seconds."""
    pictures = [picture(walker(n, 20)) for n in range(len(moved) + 1)]
    frames = sf.feed([pictures[sum(at <= n / 2 for at in moved)] for n in range(40)], every=0.5, live=live)
    scores = [[0.6, 0.9 if second in heard else 0.1] for second in range(20)]
    sounds = sf.feed([Classes(["Silence", "Glass"], pair) for pair in scores], every=1, live=live)
    return flat(trigger(*wiring(sounds, motion(frames)), only=["Glass"], **options))


WIRINGS = {
    "sound paces": lambda sounds, moving: (sounds, moving.unseen()),
    "motion paces": lambda sounds, moving: (moving, sounds.unseen()),
    "latest": lambda sounds, moving: (moving, sounds.latest()),
    "late sound": lambda sounds, moving: (moving, delay(sounds.desync(), seconds=0.7).unseen()),
}


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("wiring", WIRINGS)
@pytest.mark.parametrize(
    ("heard", "moved", "count"),
    [([3], [8], 1), ([8], [3], 1), ([3], [8.5], 0), ([9], [3], 0), ([3], [], 0), ([], [3], 0)],
)
def test_sound_and_motion_fire_only_within_the_window(heard, moved, count, wiring, live):
    events = alarms(heard, moved, WIRINGS[wiring], live)
    assert [event.data["labels"] for event in events] == [["Glass"]] * count


def test_cooldown_spaces_the_events_and_old_evidence_is_spent():
    always = range(1, 12)
    assert [e.time for e in alarms(always, always, WIRINGS["latest"], cooldown=4)] == [1, 5, 9]
    assert len(alarms([3], [3, 4, 5], WIRINGS["latest"], cooldown=0)) == 1


def test_trigger_takes_events_of_a_kind_and_plain_truths():
    visits = zone(passer_by(), points=YARD)
    (event,) = flat(trigger(visits, kinds=["leave"]))
    assert (round(event.time, 1), event.data["labels"]) == (4.5, ["person"])
    assert [event.time for event in flat(trigger(sf.feed([False, True, 0, None, "yes"]), cooldown=0))] == [
        1,
        4,
    ]
