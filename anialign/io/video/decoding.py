"""This module decodes a video stream with PyAV, and turns its frames into the pictures that a player shows."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import chain, groupby
from pathlib import Path

import av
import av.filter
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from PIL import Image

from anialign.io.images import flattened
from anialign.io.video.containers import open_stream

# FFmpeg's own VP8 and VP9 decoders ignore the alpha that WebM stores beside each frame.
ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
UNTAGGED = 2


class Decoder:
    """A decoder makes one pass over a stream. Each frame's `pts` is the number of the packet that it came from.

    Containers seek by time, and many land on the wrong frame. Counting packets is exact in all of them.
    """

    def __init__(self, path: Path) -> None:
        container, stream = open_stream(path)
        self._codec = stream.codec_context
        self._packets = enumerate(packet for packet in container.demux(stream) if packet.size)
        if _has_side_alpha(stream):
            self._codec = av.CodecContext.create(ALPHA_DECODERS[self._codec.name], "r")  # type: ignore[assignment]
        self._codec.thread_count = 1
        # Decoders paint over damage unless told not to. H.264's marks such frames, and would refuse sound cuts too.
        self._codec.options = {} if self._codec.name == "h264" else {"err_detect": "crccheck+explode"}
        self.next_packet = 0

    def frames(self, first_packet: int, needed: np.ndarray, deinterlace: bool) -> Iterator[av.VideoFrame]:
        """Skip forward to a key frame's packet, and yield the frames from there on, in playing order.

        `needed` has a flag for each packet. One that is not needed may fail to decode.
        """
        if self.next_packet:
            self._codec.flush_buffers()
        frames = self._decoded(first_packet, needed)
        return _deinterlaced(frames) if deinterlace else frames

    def _decoded(self, first_packet: int, needed: np.ndarray) -> Iterator[av.VideoFrame]:
        for number, packet in self._packets:
            self.next_packet = number + 1
            if number >= first_packet:
                packet.pts = packet.dts = number
                try:
                    yield from self._codec.decode(packet)
                except av.FFmpegError:
                    if needed[number]:
                        raise
        yield from self._codec.decode(None)


class Display:
    """A display converts a stream's frames to RGB on white, with square pixels, the right way up."""

    def __init__(self, first: av.VideoFrame, pixel_aspect: float) -> None:
        self._reformatter, self._size = VideoReformatter(), (round(first.width * pixel_aspect), first.height)
        matrix = first.side_data.get("DISPLAYMATRIX")
        # A stored pixel (x, y) is shown at (x, y) times this.
        self._turn = (
            np.eye(2) if matrix is None else np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2] / 2**16
        )
        self.is_plain = self._size[0] == first.width and matrix is None and not _is_untagged_hd(first)

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        alpha = frame.format.has_palette or any(component.is_alpha for component in frame.format.components)
        pixels = self._reformatter.reformat(
            frame,
            format="rgba" if alpha else "rgb24",
            src_colorspace=Colorspace.ITU709 if _is_untagged_hd(frame) else None,
            src_color_range=ColorRange(frame.color_range),
            interpolation="BICUBIC",
            threads=1,
        ).to_ndarray()
        if alpha:
            pixels = flattened(Image.fromarray(pixels))
        if pixels.shape[1::-1] != self._size:
            pixels = cv2.resize(pixels, self._size, interpolation=cv2.INTER_CUBIC)
        across, down = self._turn.sum(axis=0)
        if abs(self._turn[0, 1]) > abs(self._turn[0, 0]):
            pixels = pixels.swapaxes(0, 1)
        return np.ascontiguousarray(pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1])


def _has_side_alpha(stream: av.VideoStream) -> bool:
    tags = {name.lower(): value for name, value in stream.metadata.items()}
    return tags.get("alpha_mode") == "1" and stream.codec_context.name in ALPHA_DECODERS


def _is_untagged_hd(frame: av.VideoFrame) -> bool:
    """Return whether a frame names no colour matrix, and is so large that players take BT.709."""
    short, long = sorted((frame.width, frame.height))
    return frame.colorspace == UNTAGGED and not frame.format.is_rgb and (short >= 720 or long >= 1280)


def _deinterlaced(frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """Yield one deinterlaced frame for each input frame. Frames not marked as interlaced pass unchanged."""
    # A broadcast may change its size, which a filter cannot follow.
    for (width, height, pixel_format), alike in groupby(frames, lambda f: (f.width, f.height, f.format.name)):
        graph = av.filter.Graph()
        source = graph.add_buffer(None, width, height, av.VideoFormat(pixel_format), time_base=Fraction(1))
        graph.link_nodes(source, graph.add("bwdif", "mode=send_frame:deint=interlaced"), graph.add("buffersink"))
        graph.configure()
        for frame in chain(alike, [None]):
            graph.vpush(frame)
            yield from _filtered(graph)


def _filtered(graph: av.filter.Graph) -> Iterator[av.VideoFrame]:
    while True:
        try:
            frame = graph.vpull()
        except BlockingIOError, EOFError:
            return
        # The filter counts in fields.
        frame.pts = (frame.pts or 0) // 2
        yield frame
