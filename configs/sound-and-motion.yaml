# Calls a webhook when a sound and motion come within 5 s of each other, and when the microphone dies.
#   CAMERA_URL=rtsp://camera/stream SOUND_URL=rtsp://camera/stream HOOK_URL=https://example.com/hook \
#     streamflow run configs/sound-and-motion.yaml
version: 1
stages:
  frames: {use: video, source: "${CAMERA_URL:-0}"}
  sound:  {use: audio, source: "${SOUND_URL:-default}"}
  moving: {use: motion, in: frames}
  found:  {use: classify, in: sound, model: yamnet, only: [Speech, Shout, Glass, Knock, Dog, Alarm]}
  both:   {use: trigger, in: [moving, {unseen: found}], threshold: 0.4, within: 5, cooldown: 30}
  mic:    {use: health, in: sound, after: 30}
  events: {use: merge, in: [both, mic]}
  hook:   {use: webhook, in: events, url: "${HOOK_URL:-http://localhost:8123/api/webhook/streamflow}"}
