# Hides the faces in a video, and keeps its sound. No detector finds every face: watch the result before you share it.
#   streamflow run configs/blur-faces.yaml --source IMG_0001.MOV --set saved.path=blurred.mp4
version: 1
stages:
  frames:  {use: video, source: "${VIDEO:-input.mp4}"}
  faces:   {use: detect, in: frames, model: face, threshold: 0.4, tile: 512}
  blurred: {use: blur, in: [frames, faces]}
  saved:   {use: save, in: blurred, path: "${OUTPUT:-blurred.mp4}"}
