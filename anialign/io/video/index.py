"""A stream's index says which of its frames a player shows, in what order, and for how long."""

from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import av
import numpy as np

from anialign.io.video.containers import Contents, read_contents
from anialign.io.video.damage import damaged
from anialign.io.video.decoding import Decoder
from anialign.io.video.limits import in_time, refuse_long
from anialign.io.video.timing import as_in_browsers

# In MP4 and Matroska, these have one frame to a packet, so their frames can be listed without decoding them.
ONE_TO_ONE = ("av1", "dnxhd", "ffv1", "h264", "hevc", "mjpeg", "png", "prores", "qtrle", "vp9")
# In MPEG streams, a longer step of the clock is a joint between two recordings. FFmpeg's own limit is the same.
LONGEST_STEP_SECONDS = 10


@dataclass(frozen=True)
class Index:
    contents: Contents
    packets: np.ndarray
    """The number of each shown frame's packet, in playing order."""
    durations: np.ndarray
    """How long each of those frames is shown, in seconds."""
    is_interlaced: bool


def index_of(path: Path, most_seconds: float | None) -> Index:
    """Return a file's index. It may take a whole decoding to make, so the latest ones are remembered."""
    status = path.stat()
    return _index(path, most_seconds, status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)


@lru_cache(32)
def _index(path: Path, most_seconds: float | None, *_version: int) -> Index:
    contents = in_time(path, partial(read_contents, path), path.stat().st_size / 5e6)
    packets, first = contents.packets, contents.first_key
    times, hidden = _times(packets, contents.container), packets["hidden"]
    refuse_long(path, np.nansum(np.diff(np.sort(times[~hidden]))), most_seconds)
    # A recording may start between key frames, or with frames that refer to what was cut off.
    orphans = (np.arange(len(packets)) < first) | (times < times[first])
    # Matroska loses the times of those that would come before zero.
    orphans[first + 1 :] |= np.logical_and.accumulate(np.isnan(times[first + 1 :]) & ~np.isnan(times[first]))
    if (
        contents.container in ("mov", "matroska")
        and contents.codec in ONE_TO_ONE
        and not contents.is_interlaced
        and hidden[orphans].all()
        and (np.diff(np.sort(times[~hidden])) > 0).all()
    ):
        shown, is_interlaced = np.argsort(times), False
    else:
        shown, released_by, is_interlaced = _decoded_order(path, first, ~(orphans | hidden))
        if contents.container == "avi" and contents.codec in ("h264", "hevc"):
            # An AVI stores no times, and FFmpeg cannot infer them for these. A frame appears as it leaves the decoder.
            times[shown] = np.append(packets["dts"], np.nan)[released_by]
        elif contents.container == "avi":
            # With B-frames, the last frame leaves the decoder after every packet, so the file has no time for it.
            times[shown[released_by < 0]] = np.nan
    shown = shown[~hidden[shown]]
    held_at_end = contents.avi_seconds - np.ptp(packets["dts"])
    durations = _durations(times[shown], packets["duration"][shown], held_at_end)
    return Index(
        contents, shown, as_in_browsers(durations) if contents.container == "apng" else durations, is_interlaced
    )


def _decoded_order(path: Path, first: int, needed: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Decode a whole stream, and return three things about its frames, in playing order.

    They are each frame's packet, the packet at which it left the decoder (-1 after the last), and whether any frame is
    interlaced.
    """
    frames, rows, is_interlaced = Decoder(path).frames(first, needed, deinterlace=False), [], False
    try:
        while frame := in_time(path, partial(next, frames, None)):
            if not frame.is_corrupt:
                rows.append((frame.pts, -1 if frame.dts is None else frame.dts))
                is_interlaced |= frame.interlaced_frame
            elif needed[frame.pts]:
                raise damaged(path)
    except av.FFmpegError as error:
        raise damaged(path) from error
    shown, released_by = np.array(rows, int).reshape(-1, 2).T
    return shown, released_by, is_interlaced


def _times(packets: np.ndarray, container: str) -> np.ndarray:
    """Return when each packet's frame appears, on a clock that never jumps."""
    times = np.where(np.isnan(packets["pts"]), packets["dts"], packets["pts"])
    if container in ("mpeg", "mpegts") and len(packets) > 2:
        steps = np.diff(packets["dts"])
        jumps = (steps < 0) | (steps > LONGEST_STEP_SECONDS)
        times[1:] -= np.where(jumps, steps - np.nanmedian(steps), 0).cumsum()
    return times


def _durations(times: np.ndarray, stated: np.ndarray, held_at_end: float) -> np.ndarray:
    """Return the gaps between the frames' times, and after them the last frame's own duration."""
    if len(times) < 2:
        return stated
    # Some containers have times only in decoding order, and some frames have none.
    known = ~np.isnan(times)
    times[known] = np.sort(times[known])
    gaps = np.diff(times)
    usable = gaps > 0
    # The stand-in is a gap that occurs. The mean of two would lie off the frame rate's grid.
    usual = np.quantile(gaps[usable], 0.5, method="lower") if usable.any() else np.nan_to_num(stated[0]) or 1 / 25
    return np.append(np.where(usable, gaps, usual), np.nanmax([stated[-1], held_at_end, 0]))
