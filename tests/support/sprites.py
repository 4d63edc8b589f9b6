"""Patterned objects on a patterned ground, whose boxes are known exactly."""

import cv2
import numpy as np

from streamflow.core.packet import Packet
from streamflow.graph.stage import stage
from streamflow.values.boxes import iou
from streamflow.values.detections import Detections
from streamflow.values.frame import Frame


def pattern(seed, width, height, grain=8):
    cells = np.random.default_rng(seed).integers(0, 256, (height // grain, width // grain, 3), np.uint8)
    return cv2.resize(cells, (width, height), interpolation=cv2.INTER_CUBIC)


GROUND = pattern(0, 640, 240) // 2
SKIN = pattern(1, 48, 48)


def picture(*boxes, pan=0, skin=SKIN, ground=GROUND):
    """A 320×240 frame with an object in each box, the camera having turned `pan` pixels."""
    pixels = ground[:, pan : pan + 320].copy()
    for x1, y1, x2, y2 in np.rint(boxes).astype(int).reshape(-1, 4):
        pixels[y1:y2, x1:x2] = cv2.resize(skin, (x2 - x1, y2 - y1), interpolation=cv2.INTER_AREA)
    return Frame(pixels)


def walker(n, speed=5):
    """The box, on frame n, of one who walks to the right."""
    return [10 + speed * n, 100, 50 + speed * n, 160]


def people(*boxes, **columns):
    return Detections(
        np.reshape(boxes, (-1, 4)), **{"labels": ["person"] * len(boxes), "size": (320, 240)} | columns
    )


def standing(x, y=120, **columns):
    """One person of 20×40 pixels, with the feet at x, y."""
    return people([x - 10, y - 40, x + 10, y], **columns)


def overlap(found, box):
    return float(iou(found.boxes, np.array([box], float)).max(initial=0))


def oracle(boxes):
    """A detector stage that gives `boxes[n]` for frame n, and fails where that is None."""

    @stage(inline=True)
    def detect(frame: Packet[Frame]) -> Detections:
        if boxes[frame.seq] is None:
            raise RuntimeError("the detector failed")
        return people(*boxes[frame.seq])

    return detect
