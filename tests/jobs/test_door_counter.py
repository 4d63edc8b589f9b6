import json
from pathlib import Path

import streamflow as sf
from tests.support.broker import Mosquitto, Subscriber
from tests.support.outputs import first_seconds

APP = Path(__file__).parents[2] / "configs" / "door-counter.yaml"


def test_counts_reach_home_assistant_and_outlast_a_restart(data, program, tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMFLOW_MODELS", str(data / "models"))
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))

    def count(frames):
        """Run against a new broker. Gives the crossings, and what Home Assistant's sensors show."""
        with Mosquitto(program, tmp_path) as broker, Subscriber(broker) as subscriber:
            monkeypatch.setenv("MQTT_URL", broker.url)
            sf.run(*sf.load(APP, replace={"frames": frames}).values())
            subscriber.settled()
            retained = broker.retained()
        sensors = [json.loads(retained[topic]) for topic in retained if "/sensor/" in topic]
        shown = {sensor["name"]: int(retained[sensor["state_topic"]]) for sensor in sensors}
        return [event["data"]["direction"] for event in subscriber.values("streamflow/door")], shown

    crossings, shown = count(first_seconds(data / "video/pedestrians.avi", 6))
    assert crossings
    assert shown == {"door in": crossings.count("in"), "door out": crossings.count("out")}
    assert count(sf.feed([])) == ([], shown)
    again, doubled = count(first_seconds(data / "video/pedestrians.avi", 6))
    assert again == crossings
    assert doubled == {name: 2 * total for name, total in shown.items()}
