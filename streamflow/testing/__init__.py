"""Test graphs in virtual time: no camera, no sleeping, and the same result on every run."""

from streamflow.testing.fakes import FakeModel, delay, fake_model
from streamflow.testing.loop import VirtualLoop
from streamflow.testing.simulation import Trace, simulate
from streamflow.testing.watchdog import Leaked, Stuck

__all__ = ["FakeModel", "Leaked", "Stuck", "Trace", "VirtualLoop", "delay", "fake_model", "simulate"]
