"""A mesh on every face, in a browser: python apps/face_mesh.py [camera number, file or URL]"""

import sys

import streamflow as sf
from streamflow.stages import crop, detect, draw, keypoints, preview, track, video

frames = video(sys.argv[1] if len(sys.argv) > 1 else 0, realtime=True)
faces = track(detect(frames, model="face"))
mesh = keypoints(crop(frames, faces), model="face-mesh")
sf.run(preview(draw(frames, mesh)))
