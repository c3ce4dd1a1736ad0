"""A clip is what a player shows: its frames at their times, in its display shape."""

import io
import sys
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from made_clips import encode, numbered, numbers, remux
from PIL import Image

from anialign.annotation.media import playable
from anialign.errors import BadMedia
from anialign.io.images import read_image
from anialign.io.video import Video, read_frames

B_FRAMES = {"g": "12", "bf": "2"}
OPEN_GOP = {"x264-params": "open-gop=1:keyint=12:scenecut=0:b-adapt=0"}
HEVC = {"x265-params": "keyint=12:log-level=none:pools=none", "preset": "ultrafast"}
KINDS = {
    "h264.mp4": ("libx264", OPEN_GOP),
    "h264.mkv": ("libx264", OPEN_GOP),
    "h264.avi": ("libx264", B_FRAMES),
    "h264.m2ts": ("libx264", OPEN_GOP),
    "h264.flv": ("libx264", B_FRAMES),
    "refresh.mkv": ("libx264", {"x264-params": "intra-refresh=1:keyint=12"}),
    "hevc.ts": ("libx265", HEVC),
    "mpeg2.mkv": ("mpeg2video", B_FRAMES),
    "mpeg2.vob": ("mpeg2video", B_FRAMES),
    "mpeg2.mxf": ("mpeg2video", B_FRAMES),
    "mpeg4.avi": ("mpeg4", B_FRAMES),
    "mpeg4.mp4": ("mpeg4", B_FRAMES),
    "wmv2.wmv": ("wmv2", {"g": "12"}),
    "vp8.webm": ("libvpx", {"g": "12"}),
}
# Drawings on twos and threes, then a long hold.
HELD = [0, 2, 4, 7, 10, 12, 15, 35, 37, 39]


def pillow_animation(path, frames, duration, **options):
    first, *rest = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=rest, duration=duration, lossless=True, **options)
    return path


@pytest.mark.parametrize("name", KINDS)
def test_every_frame_is_found_in_any_order_at_the_rate_that_it_was_written_at(tmp_path, name):
    video = Video(encode(tmp_path / name, numbered(50), *KINDS[name], rate=Fraction(24000, 1001)))
    assert video.fps == pytest.approx(23.976, abs=0.01)
    assert numbers(video.frames()) == list(range(50))
    wanted = np.random.default_rng(0).integers(50, size=20).tolist()
    assert numbers(video.frames(wanted)) == wanted


@pytest.mark.parametrize("name", ["h264.mp4", "mpeg4.mp4"])
def test_an_edit_list_hides_what_was_trimmed_off(tmp_path, name):
    whole = encode(tmp_path / name, numbered(48), *KINDS[name])
    assert numbers(read_frames(remux(whole, tmp_path / "trimmed.mp4", 17 / 24))) == list(range(17, 48))


def test_a_clock_that_starts_late_or_starts_again_changes_nothing(tmp_path):
    whole = encode(tmp_path / "whole.mp4", numbered(24), options=B_FRAMES)
    assert numbers(read_frames(remux(whole, tmp_path / "late.mkv", -7200))) == list(range(24))
    (tmp_path / "joined.ts").write_bytes(2 * remux(whole, tmp_path / "part.ts").read_bytes())
    assert numbers(read_frames(tmp_path / "joined.ts")) == 2 * list(range(24))


def test_a_recording_that_starts_between_key_frames_plays_from_the_next(tmp_path):
    whole = encode(tmp_path / "whole.ts", numbered(36), options=OPEN_GOP)
    assert numbers(read_frames(remux(whole, tmp_path / "late.ts", first_packet=5))) == list(range(12, 36))


@pytest.mark.parametrize("name", ["h264.mp4", "h264.mkv", "hevc.ts", "mpeg4.avi", "vp8.webm", "wmv2.wmv"])
def test_a_frame_that_is_stored_once_is_held_until_the_next(tmp_path, name):
    video = Video(encode(tmp_path / name, numbered(len(HELD)), *KINDS[name], times=HELD))
    assert video.fps == pytest.approx(24, abs=0.01)
    assert numbers(video.frames(range(40))) == (np.searchsorted(HELD, range(40), "right") - 1).tolist()


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.png", "a.apng"])
def test_an_animated_picture_keeps_its_merged_frames_and_its_last_hold(tmp_path, name):
    shown = [0, 1, 1, 1, 2, 3, 3, 4, 4, 4, 4]
    video = Video(pillow_animation(tmp_path / name, numbered(5)[shown], 50))
    assert (video.fps, numbers(video.frames())) == (20, shown)
    assert numbers(video.frames([9, 4, 0, 5])) == [4, 2, 0, 3]


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.png"])
@pytest.mark.parametrize(("duration", "fps"), [(0, 10), (10, 10), (20, 50), ([40, 40, 50, 40, 40, 40] * 2, 24)])
def test_delays_count_as_in_a_browser_and_rounding_adds_no_frame(tmp_path, name, duration, fps):
    video = Video(pillow_animation(tmp_path / name, numbered(12), duration))
    assert (video.fps, numbers(video.frames())) == (fps, list(range(12)))


def test_times_on_no_grid_are_sampled_where_they_fall(tmp_path):
    times = np.cumsum([0, *np.random.default_rng(0).integers(35, 300, 30)]).tolist()
    video = Video(encode(tmp_path / "screen.mkv", numbered(31), rate=1000, times=times))
    appears = np.unique(numbers(video.frames()), return_index=True)[1] / video.fps
    assert appears == pytest.approx(np.array(times) / 1000, abs=0.025)


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [
        ("a.mov", "prores_ks", "yuva444p10le"),
        ("a.mov", "qtrle", "argb"),
        ("a.mov", "png", "rgba"),
        ("a.mkv", "ffv1", "bgra"),
        ("a.webm", "libvpx-vp9", "yuva420p"),
        ("a.webm", "libvpx", "yuva420p"),
        ("a.webp", None, None),
        ("a.png", None, None),
    ],
)
def test_transparent_video_is_on_white(tmp_path, name, codec, pix_fmt):
    frames = np.zeros((3, 32, 96, 4), np.uint8)
    frames[:, :, 32:64, 3], frames[:, :, 64:] = 128, (0, 0, 200, 255)
    # In opposite corners, since Pillow writes only the box that has changed, even where the rest is disposed of.
    frames[1, [0, -1], [0, -1]] = 255
    if codec:
        encode(tmp_path / name, frames, codec, {"auto-alt-ref": "0"}, pix_fmt=pix_fmt)
    else:
        pillow_animation(tmp_path / name, frames, 100, disposal=1, blend=1)
    found = read_frames(tmp_path / name)[-1, 16, [16, 48, 80]].astype(int)
    assert np.abs(found - [(255, 255, 255), (127, 127, 127), (0, 0, 200)]).max() <= 4


@pytest.mark.parametrize("name", ["h264.mp4", "h264.mkv", "mpeg2.vob", "mpeg4.avi"])
def test_wide_pixels_are_shown_wide(tmp_path, name):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    frames = np.zeros((3, 96, 96, 3), np.uint8)
    frames[:, 16:80, 24:72] = 255
    rows, columns = np.nonzero(
        read_frames(encode(tmp_path / name, frames, *KINDS[name], prepare=widen))[0, ..., 0] > 127
    )
    assert np.ptp(rows) == np.ptp(columns) == 63


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_clip_is_widened_then_turned_then_mirrored(tmp_path, degrees, mirrored):
    def turn(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(degrees, hflip=mirrored)

    frames = np.zeros((2, 32, 48, 3), np.uint8)
    frames[:, :8, :24] = 255
    expected = np.rot90(frames[0].repeat(2, axis=1), degrees // 90)[:, :: -1 if mirrored else 1]
    found = read_frames(encode(tmp_path / "turned.mp4", frames, prepare=turn))[0]
    assert np.array_equal(found > 127, expected > 127)


@pytest.mark.parametrize(("name", "codec"), [("dvd.vob", "mpeg2video"), ("camera.mp4", "libx264")])
def test_interlaced_footage_has_no_combs(tmp_path, name, codec):
    frames = np.zeros((30, 64, 320, 3), np.uint8)
    for field in range(60):
        frames[field // 2, field % 2 :: 2, 4 * field : 4 * field + 40] = 255
    with av.open(tmp_path / name, "w") as container:
        stream = container.add_stream(codec, 25, {"flags": "+ilme+ildct", "b": "4M", **B_FRAMES})
        stream.width, stream.height = 320, 64
        graph = av.filter.Graph()
        source = graph.add_buffer(width=320, height=64, format="rgb24", time_base=Fraction(1, 25))
        graph.link_nodes(source, graph.add("setfield", "tff"), graph.add("buffersink")).configure()
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = number
            graph.vpush(frame)
            container.mux(stream.encode(graph.vpull()))
        container.mux(stream.encode())
    shown = read_frames(tmp_path / name)
    assert len(shown) == 30
    assert (
        np.abs(np.diff(shown[1:-1, 4:-4].astype(int), axis=1)).mean()
        < np.abs(np.diff(frames.astype(int), axis=1)).mean() / 5
    )
    assert np.array_equal(list(Video(tmp_path / name).frames([24, 12, 13])), shown[[24, 12, 13]])


@pytest.mark.parametrize(
    ("size", "red_and_blue", "bits", "full"),
    [
        ((1280, 720), (0.2126, 0.0722), 8, False),
        ((720, 1280), (0.2126, 0.0722), 10, False),
        ((1280, 720), (0.2126, 0.0722), 10, True),
        ((480, 832), (0.299, 0.114), 8, False),
        ((64, 64), (0.299, 0.114), 8, True),
    ],
)
def test_untagged_colours_have_the_matrix_of_their_size(tmp_path, size, red_and_blue, bits, full):
    colour, (kr, kb) = np.array([40, 200, 90]) / 255, red_and_blue
    luma = colour @ (kr, 1 - kr - kb, kb)
    chroma = (colour[2] - luma) / (2 - 2 * kb), (colour[0] - luma) / (2 - 2 * kr)
    levels = [255 * luma if full else 16 + 219 * luma, *(128 + (255 if full else 224) * part for part in chroma)]
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("libx264", 8, {"preset": "ultrafast", "qp": "4"})
        (stream.width, stream.height), stream.pix_fmt = size, "yuv420p" if bits == 8 else "yuv420p10le"
        stream.codec_context.color_range = 2 if full else 1
        for _ in range(2):
            frame = av.VideoFrame(*size, stream.pix_fmt)
            for plane, level in zip(frame.planes, levels, strict=True):
                value = np.array(round(level * 2 ** (bits - 8)), "u1" if bits == 8 else "<u2")
                plane.update(value.tobytes() * (plane.buffer_size // value.itemsize))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    assert np.abs(read_frames(tmp_path / "a.mp4")[0, 8, 8] - 255 * colour).max() <= 3


def test_cover_art_is_not_the_clip(tmp_path):
    def add_cover(stream):
        cover = stream.container.add_stream("png")
        cover.width, cover.height, cover.pix_fmt = 256, 256, "rgb24"
        cover.disposition = av.stream.Disposition.attached_pic
        stream.container.mux(cover.encode(av.VideoFrame(256, 256, "rgb24")))

    assert numbers(read_frames(encode(tmp_path / "a.mp4", numbered(6), prepare=add_cover))) == list(range(6))


@pytest.mark.parametrize("name", [*KINDS, "a.gif", "a.png", "a.webp"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name):
    if name in KINDS:
        encode(tmp_path / name, numbered(36), *KINDS[name], muxing={"movflags": "faststart"})
    else:
        pillow_animation(tmp_path / name, numbered(36), 50)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) * 6 // 10])
    with pytest.raises(BadMedia, match=r"cut short|damaged"):
        read_frames(tmp_path / name)


@pytest.mark.parametrize("name", ["h264.mkv", "h264.avi", "h264.m2ts", "h264.flv", "mpeg2.vob", "wmv2.wmv", "vp8.webm"])
def test_lost_frames_are_not_taken_for_a_hold(tmp_path, name):
    content = bytearray(encode(tmp_path / name, numbered(48), *KINDS[name]).read_bytes())
    content[len(content) // 2 : len(content) // 2 + 4000] = bytes(4000)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(BadMedia, match="damaged"):
        read_frames(tmp_path / name)


def test_a_browser_is_sent_what_is_scored(tmp_path):
    held = encode(tmp_path / "held.mp4", numbered(len(HELD)), times=HELD)
    with av.open(io.BytesIO(playable(held))) as container:
        sent = numbers(frame.to_ndarray(format="rgb24") for frame in container.decode(video=0))
    assert sent[:8] == [0, 0, 1, 1, 2, 2, 2, 3]
    ordinary = encode(tmp_path / "ordinary.mp4", numbered(4))
    assert playable(ordinary) == ordinary.read_bytes()


def test_decord_and_pyav_give_an_ordinary_clip_the_same_pixels(real_data, tmp_path):
    clip = real_data / "anisora/clips/robot.mp4"
    assert np.array_equal(read_frames(clip), read_frames(remux(clip, tmp_path / "same.mkv")))


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(
    ("kind", "white"),
    [
        ("float32", 1),
        ("float32", 255),
        ("uint16", 65535),
        ("int32", 65535),
        ("int32", 2**31 - 1),
        ("uint32", 2**32 - 1),
    ],
)
def test_a_deep_picture_keeps_its_levels(tmp_path, kind, white, channels):
    levels = np.broadcast_to(np.linspace(0, 1, 16)[:, None, None], (16, 16, 3)) * (
        1 if channels == 1 else (1, 0.5, 0.2)
    )
    stored = np.dstack([levels[..., ::-1], np.ones((16, 16))])[..., :channels]
    cv2.imwrite(tmp_path / "deep.tif", (stored * white).astype(kind), [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    assert np.abs(read_image(tmp_path / "deep.tif") - 255 * levels).max() <= 1


@pytest.mark.parametrize(
    ("mode", "colour", "shown"), [("CMYK", (0, 255, 255, 0), (255, 0, 0)), ("L", 90, (90, 90, 90))]
)
def test_print_and_grey_pictures_are_rgb(tmp_path, mode, colour, shown):
    Image.new(mode, (8, 8), colour).save(tmp_path / "a.tif")
    assert (read_image(tmp_path / "a.tif") == shown).all()


def test_resident_memory_does_not_grow_with_a_clips_length(tmp_path, shell):
    for count in (60, 200):
        encode(tmp_path / f"{count}.mp4", [np.zeros((720, 1280, 3), np.uint8)] * count, options={"preset": "ultrafast"})
    program = """
import pathlib, time, psutil
from anialign.io.video import Video
for name in ("60.mp4", "200.mp4"):
    # A reader that is slower than the decoder, as every measure is.
    print(max(time.sleep(0.004) or psutil.Process().memory_info().rss for _ in Video(pathlib.Path(name)).frames()))
"""
    short, long = map(int, shell(sys.executable, "-c", program, cwd=tmp_path).stdout.split())
    assert long - short < 30e6
