"""Clips in any codec and container, made with PyAV alone, whose frames say which they are."""

from fractions import Fraction

import av
import numpy as np

BITS = 8


def numbered(count, width=128, height=64):
    """Return frames that have their numbers in black and white along the top, over a drifting pattern."""
    pattern = (
        np.random.default_rng(0).integers(40, 220, (height // 8, width // 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    )
    frames = np.stack([np.roll(pattern, 2 * number, axis=1) for number in range(count)])
    bits = np.arange(count)[:, None] >> np.arange(BITS) & 1
    frames[:, :16] = 255 * bits.repeat(width // BITS, axis=1)[:, None, :, None]
    return frames


def numbers(frames):
    def number(frame):
        bits = frame[8, frame.shape[1] // BITS // 2 :: frame.shape[1] // BITS, 1] > 127
        return int(bits @ 2 ** np.arange(BITS))

    return list(map(number, frames))


def encode(
    path, frames, codec="libx264", options=None, rate=24, times=None, pix_fmt="yuv420p", prepare=None, muxing=None
):
    """Write frames at `times`, which count periods of `rate`. `prepare` is given the stream before any is written."""
    with av.open(path, "w", options=muxing) as container:
        stream = container.add_stream(codec, rate, options or {})
        stream.pix_fmt, stream.bit_rate, stream.thread_count = pix_fmt, 2_000_000, 1
        for number, pixels in enumerate(frames):
            if not number:
                stream.height, stream.width = pixels.shape[:2]
                if prepare:
                    prepare(stream)
            frame = av.VideoFrame.from_ndarray(
                np.ascontiguousarray(pixels), "rgba" if pixels.shape[2] == 4 else "rgb24"
            )
            frame.pts, frame.time_base = number if times is None else times[number], 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def remux(source, path, earlier_seconds=0, first_packet=0):
    """Copy packets as `ffmpeg -ss … -c copy` does. In an MP4, an edit list hides those that then come before zero."""
    with av.open(source) as old, av.open(path, "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in [packet for packet in old.demux(video=0) if packet.size][first_packet:]:
            shift = round(earlier_seconds / packet.time_base)
            packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, stream
            new.mux(packet)
    return path
