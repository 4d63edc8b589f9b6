"""Resizing that averages, so that shrinking does not alias."""

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]


def scale(pixels: Pixels, width: int, height: int) -> Pixels:
    """`pixels` at another size; the same array if it has that size already.

    Halving averages exactly, and bilinear steps of less than a half miss no pixel. Together they come
    close to OpenCV's `INTER_AREA`, at a fraction of its cost.
    """
    import cv2

    while pixels.shape[:2] != (height, width):
        step = max(width, (pixels.shape[1] + 1) // 2), max(height, (pixels.shape[0] + 1) // 2)
        pixels = np.asarray(cv2.resize(pixels, step, interpolation=cv2.INTER_LINEAR))
    return pixels


def frozen(pixels: Pixels) -> Pixels:
    """A contiguous, read-only view of `pixels`."""
    view = np.ascontiguousarray(pixels).view()
    view.flags.writeable = False
    return view
