"""`mediapipe_tasks.py MODE MODEL FILE`: MediaPipe's object detector, with its result as JSON.

`picture` gives the labels in one picture. `video` gives frames a second over every frame. `live` plays the clip
so fast that one detection lasts 2.5 frames, and gives the people's boxes that were on screen at each frame.
"""

import json
import sys
import time

import cv2
import mediapipe as mp

mode, path, file = sys.argv[1:]
vision = mp.tasks.vision


def detector(running_mode, **options):
    return vision.ObjectDetector.create_from_options(
        vision.ObjectDetectorOptions(
            mp.tasks.BaseOptions(model_asset_path=path), running_mode, score_threshold=0.5, **options
        )
    )


def images():
    capture = cv2.VideoCapture(file)
    while (picture := capture.read()[1]) is not None:
        yield mp.Image(mp.ImageFormat.SRGB, cv2.cvtColor(picture, cv2.COLOR_BGR2RGB))


def picture():
    with detector(vision.RunningMode.IMAGE) as model:
        found = model.detect(mp.Image.create_from_file(file)).detections
        print(json.dumps([each.categories[0].category_name for each in found]), flush=True)


def video():
    with detector(vision.RunningMode.VIDEO) as model:
        start = time.perf_counter()
        frames = len([model.detect_for_video(image, 33 * n) for n, image in enumerate(images())])
        print(frames / (time.perf_counter() - start))


def live():
    clip, shown, newest = list(images()), [], [[]]
    with detector(vision.RunningMode.IMAGE) as model:
        start = time.perf_counter()
        for image in clip[:50]:
            model.detect(image)
        period = (time.perf_counter() - start) / 50 / 2.5

    def arrived(result, image, stamp):
        boxes = [each.bounding_box for each in result.detections]
        newest[0] = [[b.origin_x, b.origin_y, b.origin_x + b.width, b.origin_y + b.height] for b in boxes]

    with detector(
        vision.RunningMode.LIVE_STREAM, category_allowlist=["person"], result_callback=arrived
    ) as model:
        start = time.perf_counter()
        for n, image in enumerate(clip):
            time.sleep(max(0, start + n * period - time.perf_counter()))
            model.detect_async(image, 100 * n)
            shown.append(newest[0])
    print(json.dumps(shown))


{"picture": picture, "video": video, "live": live}[mode]()
