import cv2
import numpy as np
import pytest

from streamflow.core.errors import OptionError, SourceError
from streamflow.values.frame import Frame
from tests.support.clips import QUADRANTS, card, quadrants_of


def test_caller_may_reuse_its_array():
    pixels = card(0)
    frame = Frame(pixels)
    pixels[:] = 0
    assert np.array_equal(frame.rgb(), card(0))


def test_every_array_is_read_only_and_contiguous():
    frame = Frame(card(0)[:, ::-1])
    for pixels in frame.rgb(), frame.resized(128, 96), frame.resized(30, 20), frame.grey(30, 20):
        assert not pixels.flags.writeable
        assert pixels.flags.c_contiguous


@pytest.mark.parametrize("size", [(16, 16), (300, 20), (500, 400)])
def test_resized_stretches(size):
    pixels = Frame(card(0)).resized(*size)
    assert pixels.shape == (size[1], size[0], 3)
    assert np.array_equal(quadrants_of(pixels), QUADRANTS)


def test_shrinking_does_not_alias():
    noise = np.random.default_rng(0).integers(0, 256, (1080, 1920, 3), np.uint8)
    averaged = cv2.resize(noise, (300, 300), interpolation=cv2.INTER_AREA)
    assert Frame(noise).resized(300, 300).std() < 1.25 * averaged.std()


@pytest.mark.parametrize(
    "array", [np.zeros((4, 4), np.uint8), np.zeros((4, 4, 3)), np.zeros((0, 4, 3), np.uint8)]
)
def test_other_arrays_are_refused_with_their_shape(array):
    with pytest.raises(OptionError, match=r"uint8 RGB .* of shape \("):
        Frame(array)


def test_array_past_the_limit_is_refused_before_it_is_copied():
    with pytest.raises(SourceError, match="100000×100000, over the limit"):
        Frame(np.broadcast_to(np.uint8(0), (100_000, 100_000, 3)))


def test_painted_frame_keeps_the_sound_but_not_the_original_picture():
    frame = Frame(card(0))
    frame.coded, frame.sound = object(), object()
    painted = frame.with_pixels(card(1))
    assert (painted.coded, painted.sound) == (None, frame.sound)
