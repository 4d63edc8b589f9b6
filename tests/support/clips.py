"""Small clips whose every frame says which it is.

A card has four coloured quadrants and a grey centre that holds its number, modulo `CARDS`.
"""

from fractions import Fraction

import av
import numpy as np

QUADRANTS = [(200, 40, 40), (40, 180, 60), (40, 60, 200), (220, 200, 40)]
CARDS = 22


def card(number, width=128, height=96):
    pixels = np.empty((height, width, 3), np.uint8)
    x, y = width // 2, height // 2
    pixels[:y, :x], pixels[:y, x:], pixels[y:, :x], pixels[y:, x:] = QUADRANTS
    pixels[height * 3 // 8 : height * 5 // 8, width * 3 // 8 : width * 5 // 8] = 20 + 10 * (number % CARDS)
    return pixels


def number_of(pixels):
    height, width = pixels.shape[:2]
    return round((float(pixels[height // 2, width // 2].mean()) - 20) / 10)


def quadrants_of(pixels):
    height, width = pixels.shape[:2]
    return np.array([pixels[height * y // 4, width * x // 4] for y in (1, 3) for x in (1, 3)], int)


def tone(start, count, rate, hz=440, amplitude=0.5):
    return (amplitude * np.sin(2 * np.pi * hz * np.arange(start, start + count) / rate)).astype(np.float32)


def sound_frame(samples, rate, start):
    """Channels × samples of float32, from sample number `start`."""
    samples = np.ascontiguousarray(np.atleast_2d(samples))
    frame = av.AudioFrame.from_ndarray(samples, format="fltp", layout={1: "mono", 2: "stereo"}[len(samples)])
    frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), start
    return frame


def make_clip(
    path,
    frames=10,
    *,
    size=(128, 96),
    fps=10,
    codec="libx264",
    pix_fmt="yuv420p",
    format=None,
    options=None,
    container_options=None,
    paint=card,
    first=0,
    times=None,
    start=0.0,
    sound=None,
    sound_start=0.0,
    prepare=None,
    convert=None,
):
    """Write cards `first`, `first + 1`… to `path`, and return it.

    `options` go to the encoder and `convert` to the conversion from RGB. `times` are the frames' own, in
    seconds; `start` shifts them. `sound` names an audio codec for a 440 Hz tone from `sound_start` to the
    end. `prepare(container, stream)` runs before anything is written.
    """
    times = [start + time for time in times or [n / fps for n in range(frames)]]
    with av.open(str(path.absolute()), "w", format=format, options=container_options or {}) as container:
        video = container.add_stream(codec, rate=fps, options=options or {})
        video.codec_context.width, video.codec_context.height = size
        video.codec_context.pix_fmt, video.codec_context.thread_count = pix_fmt, 1
        audio = sound and container.add_stream(sound, rate=48000, layout="mono")
        if prepare:
            prepare(container, video)
        sample = round(sound_start * 48000)
        for number, time in enumerate(times, first):
            picture = av.VideoFrame.from_ndarray(paint(number, *size), format="rgb24")
            picture = picture.reformat(format=pix_fmt, threads=1, **convert or {})
            picture.pts, picture.time_base = round(time * fps), Fraction(1, fps)
            container.mux(video.encode(picture))
            if audio and (count := round((time + 1 / fps) * 48000) - sample) > 0:
                container.mux(audio.encode(sound_frame(tone(sample, count, 48000), 48000, sample)))
                sample += count
        for stream in container.streams:
            container.mux(stream.encode(None))
    return path


def make_sound(path, samples, rate, codec="pcm_s16le", format=None):
    """Write float32 samples (one row for each channel) to `path`, and return it."""
    frame = sound_frame(samples, rate, 0)
    with av.open(str(path.absolute()), "w", format=format) as container:
        stream = container.add_stream(codec, rate=rate, layout=frame.layout.name)
        container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path
