import pytest

from tests.support.dashboard import cameras


@pytest.fixture
def camera():
    with cameras() as camera:
        yield camera
