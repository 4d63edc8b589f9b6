"""Items every 10 ms through a 55 ms desynchronized branch of G-API. Prints the results' median age in items.

G-API's queues are as short as they can be: with a capacity of 1 it hangs.
"""

import statistics
import time

import cv2
import numpy as np

ITEMS, PERIOD, WORK = 250, 0.01, 0.055


@cv2.gapi.op("bench.slow", in_types=[cv2.GMat], out_types=[cv2.GMat])
class Slow:
    @staticmethod
    def outMeta(description):
        return description


@cv2.gapi.kernel(Slow)
class SlowKernel:
    @staticmethod
    def run(picture):
        time.sleep(WORK)
        return picture.copy()


class Camera:
    def __init__(self):
        self.sent = []

    def descr_of(self):
        return np.zeros((8, 8, 3), np.uint8)

    def pull(self):
        if len(self.sent) == ITEMS:
            return None
        if self.sent:
            time.sleep(max(0, self.sent[0] + len(self.sent) * PERIOD - time.perf_counter()))
        self.sent.append(time.perf_counter())
        return np.full((8, 8, 3), len(self.sent) - 1, np.uint8)


entry = cv2.GMat()
picture = cv2.gapi.copy(entry)
graph = cv2.GComputation(cv2.GIn(entry), cv2.GOut(picture, Slow.on(cv2.gapi.streaming.desync(picture))))
capacity = cv2.gapi.streaming.queue_capacity(2)
pipeline = graph.compileStreaming(cv2.gapi.compile_args(cv2.gapi.kernels(SlowKernel), capacity))
camera, ages = Camera(), []
pipeline.setSource(cv2.gin(cv2.gapi.wip.make_py_src(camera)))
pipeline.start()
while (pulled := pipeline.pull())[0]:
    if (result := pulled[1][1]) is not None:
        ages.append((time.perf_counter() - camera.sent[result[0, 0, 0]]) / PERIOD)
print(statistics.median(ages))
