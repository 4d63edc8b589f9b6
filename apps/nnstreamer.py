"""NNStreamer's usual line, element by element: python apps/nnstreamer.py [camera number, file or URL]"""

import sys

import streamflow as sf
from streamflow.stages import decode, draw, follow, infer, preview, transform, video

frames = video(sys.argv[1] if len(sys.argv) > 1 else 0, realtime=True)
newest = frames.desync()  # tee, leaky queue
tensor = transform(newest, size=(300, 300), dtype="uint8")  # tensor_converter, tensor_transform
outputs = infer(tensor, model="coco", accelerator="true:gpu")  # tensor_filter
found = decode(outputs, newest)  # tensor_decoder
boxes = follow(frames, found.latest(max_age=2.0))
sf.run(preview(draw(frames, boxes)))  # compositor, sink
