"""This module opens a video file, and lists the packets of the stream that a player picks."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from anialign.errors import BadMedia
from anialign.io.video.damage import damaged, is_whole
from anialign.io.video.limits import refuse_large

CONTAINERS = (
    "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,ogg,mxf,ivf,dv,yuv4mpegpipe,"
    "apng,png_pipe,jpeg_pipe,webp_pipe,mp3,wav,aac"
)
# Times are in seconds, and NaN where the container has none. A hidden packet is one that an edit list cuts off.
PACKET = np.dtype([("pts", float), ("dts", float), ("duration", float), ("key", bool), ("hidden", bool)])
PROGRESSIVE, AVI_UNKNOWN_LENGTH = 1, 2**30


def open_stream(path: Path) -> tuple[InputContainer, av.VideoStream]:
    """Return the open file, and its main video stream."""
    # FFmpeg also opens playlists, whatever their names, and with them any file or address that they list.
    options = {"format_whitelist": CONTAINERS}
    # An animated PNG's frames of no duration get this rate, which is the one that browsers give them.
    container = av.open(str(path.absolute()), options=options | {"default_fps": "10"})
    if container.format.name.endswith("_pipe"):
        raise BadMedia(f"{path}: it is a picture and not a clip, whatever its name.")
    films = [stream for stream in container.streams.video if not stream.disposition & stream.disposition.attached_pic]
    if not films:
        raise BadMedia(f"{path}: it has no video stream{', only sound' if container.streams.audio else ''}.")
    best = container.streams.best("video")
    stream = next((stream for stream in films if stream is best), films[0])
    if not stream.codec_context:
        raise BadMedia(f"{path}: FFmpeg has no decoder for its codec. Encode it again, as H.264.")
    return container, stream


@dataclass(frozen=True)
class Contents:
    """This is what a file says of its main stream, without being decoded."""

    container: str
    codec: str
    fps: float
    """The stated frame rate, or 0 where the file states none."""
    pixel_aspect: float
    is_interlaced: bool
    is_ordinary: bool
    """Whether the file's only pictures are 8-bit 4:2:0 H.264 in MP4, which every browser plays."""
    avi_seconds: float
    """An AVI's length. It counts the empty packets that hold the last frame."""
    packets: np.ndarray
    """The array has a `PACKET` for each packet that holds data, in the order of the file."""

    @property
    def first_key(self) -> int:
        return int(self.packets["key"].argmax())


def read_contents(path: Path) -> Contents:
    container, stream = open_stream(path)
    with container:
        name, codec = container.format.name.split(",")[0], stream.codec_context
        refuse_large(path, codec.width, codec.height)
        packets = np.fromiter(_described(path, container, stream), PACKET)
        if not (len(packets) and is_whole(path, stream, len(packets))):
            raise damaged(path)
        return Contents(
            container=name,
            codec=codec.codec.canonical_name,
            # An animated PNG states only delays. FFmpeg's rate for it is a guess from the first few of them.
            fps=0 if name == "apng" else float(stream.average_rate or stream.guessed_rate or 0),
            pixel_aspect=float(stream.sample_aspect_ratio or 1),
            is_interlaced=codec.field_order > PROGRESSIVE,
            is_ordinary=(name, codec.name, codec.pix_fmt, len(container.streams.video))
            == ("mov", "h264", "yuv420p", 1),
            avi_seconds=float(stream.frames % AVI_UNKNOWN_LENGTH * (stream.time_base or 0)) if name == "avi" else 0,
            packets=packets,
        )


def _described(
    path: Path, container: InputContainer, stream: av.VideoStream
) -> Iterator[tuple[float, float, float, bool, bool]]:
    end, tick, name = 0.0, float(stream.time_base or 0), container.format.name
    for packet in container.demux():
        if not packet.size:
            continue
        # A transport stream also has this mark where two sound files were joined. There, the decoder finds the damage.
        if packet.is_corrupt and name != "mpegts":
            raise damaged(path)
        end = max(end, ((packet.pts or packet.dts or 0) + (packet.duration or 0)) * float(packet.time_base))
        if packet.stream_index == stream.index:
            pts, dts, duration = (np.nan if t is None else t * tick for t in (packet.pts, packet.dts, packet.duration))
            # FFmpeg marks every frame of an animated PNG as a key frame, though each is drawn over the last.
            yield pts, dts, duration, packet.is_keyframe and name != "apng", packet.is_discard
    # These state their length in the header, and their last frame may have no duration.
    if name in ("flv", "mxf") and end < (container.duration or 0) / av.time_base - 2.5 / (stream.guessed_rate or 1):
        raise damaged(path)
