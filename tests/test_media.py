import csv
import os
import sys
import tracemalloc
import wave
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from anialign.errors import BadMedia
from anialign.io.images import fitted, read_image
from anialign.io.video import Video, read_frames, write_video
from anialign.models.rewards.anime.features.footage import MOST_FRAMES, read_footage


def test_every_codec_gives_the_size_and_frames_that_ffprobe_does(real_data):
    rows = list(csv.DictReader((real_data / "codecs" / "expected.csv").read_text().splitlines()))
    assert rows
    for row in rows:
        video = Video(real_data / "codecs" / row["file"])
        found = video.width, video.height, video.stored_frames
        assert found == (int(row["width"]), int(row["height"]), int(row["frames"])), row["file"]
        played = sum(1 for _ in video.frames())
        if row["file"] in ("cursed-vfr.mp4", "awesome movie.mov"):
            # ffprobe's rate is a mean, and with its count it gives the length.
            assert played / video.fps == pytest.approx(int(row["frames"]) / float(row["fps"]), rel=0.01)
        else:
            assert (played, video.fps) == (int(row["frames"]), pytest.approx(float(row["fps"]), abs=0.01))


@pytest.mark.parametrize("size", [64, 960])
def test_a_written_clip_keeps_its_colours(tmp_path, size):
    frames = np.full((3, size, size, 3), (222, 58, 52), np.uint8)
    write_video(tmp_path / "red.mp4", frames, 8)
    assert np.abs(read_frames(tmp_path / "red.mp4") - frames.astype(int)).max() <= 3


@pytest.mark.parametrize("width", [32, 48, 50, 96, 144])
def test_a_narrow_clip_is_read_pixel_for_pixel(tmp_path, width):
    frames = np.broadcast_to(np.linspace(0, 250, width).astype(np.uint8)[:, None], (2, 32, width, 3)).copy()
    write_video(tmp_path / "narrow.mp4", frames, 8)
    assert np.abs(read_frames(tmp_path / "narrow.mp4") - frames.astype(int)).max() <= 6


def test_an_unusable_clip_is_named_with_its_cause(drawn, tmp_path):
    clip, _, image = drawn()
    cases = {"empty": (b"", "is empty"), "cut": (clip.read_bytes()[:3000], "cut short"), "text": (b"hi", "not a video")}
    cases["picture"] = image.read_bytes(), "a picture and not a clip"
    for name, (content, cause) in cases.items():
        (tmp_path / f"{name}.mp4").write_bytes(content)
        with pytest.raises(BadMedia, match=f"{name}.mp4.*({cause})"):
            read_frames(tmp_path / f"{name}.mp4")


def test_transparent_parts_are_white_whatever_colour_lies_under_them(tmp_path):
    Image.new("RGBA", (8, 8), (255, 0, 255, 0)).save(tmp_path / "clear.png")
    assert (read_image(tmp_path / "clear.png") == 255).all()

    frames = [Image.new("P", (32, 32), 0) for _ in range(3)]
    for number, frame in enumerate(frames):
        frame.putpalette([255, 0, 255, 0, 0, 0])
        frame.paste(1, (8 * number, 8, 8 * number + 8, 16))
    frames[0].save(
        tmp_path / "a.gif", save_all=True, append_images=frames[1:], transparency=0, disposal=2, duration=100
    )
    last = read_frames(tmp_path / "a.gif")[-1]
    assert (last[8:16, 16:24] == 0).all()
    assert (last[:, :16] == 255).all()


def test_a_photo_is_turned_as_its_exif_says(tmp_path):
    photo, exif = Image.new("RGB", (40, 20), "black"), Image.Exif()
    photo.paste("white", (0, 0, 10, 20))
    exif[0x0112] = 6
    photo.save(tmp_path / "photo.jpg", exif=exif)
    image = read_image(tmp_path / "photo.jpg")
    assert image.shape == (40, 20, 3)
    assert image[:8].min() > 200


def test_fitting_crops_and_never_stretches():
    wide = np.zeros((100, 300, 3), np.uint8)
    wide[25:75, 125:175] = 255
    rows, columns = np.nonzero(fitted(wide, 64, 64)[..., 0] > 127)
    assert np.ptp(rows) == np.ptp(columns) == 31


def test_memory_does_not_grow_with_a_clips_length(tmp_path):
    peaks = []
    for count in (MOST_FRAMES + 1, 5 * MOST_FRAMES):
        write_video(
            tmp_path / "long.mp4", np.random.default_rng(0).integers(255, size=(count, 32, 32, 3), dtype="u1"), 24
        )
        tracemalloc.start()
        read_footage(Video(tmp_path / "long.mp4"), 96, 4)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


def test_torch_still_multiplies_after_a_clip_has_been_read(drawn, shell):
    program = (
        f"import pathlib, anialign.io.video as v; v.Video(pathlib.Path({str(drawn()[0])!r})); import torch;"
        "print((torch.ones(64, 64) @ torch.ones(64, 64)).max().item())"
    )
    assert shell(sys.executable, "-c", program).stdout == "64.0\n"


def made(path, size=(64, 64), rate=8, frames=3):
    with av.open(path, "w", "mp4") as container:
        stream = container.add_stream("libx264", rate, {"preset": "ultrafast"})
        stream.width, stream.height = size
        for _ in range(frames):
            container.mux(stream.encode(av.VideoFrame(*size, "yuv420p")))
        container.mux(stream.encode())


def sound(path):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(16000))


def playlist(path):
    os.mkfifo(path.with_name("never.mp4"))
    path.write_text("ffconcat version 1.0\nfile never.mp4\n")


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (sound, "only sound"),
        (lambda path: Image.new("RGB", (8, 8)).save(path, "JPEG"), "a picture and not a clip"),
        (os.mkfifo, "not a regular file"),
        (playlist, "not a video"),
        (lambda path: made(path, size=(8192, 4800), frames=1), "larger than 8K"),
        (lambda path: made(path, rate=Fraction(1, 1000), frames=5), "over 60 minutes"),
    ],
)
def test_what_is_no_usable_clip_is_refused_with_its_cause(tmp_path, write, cause):
    write(tmp_path / "clip.mp4")
    with pytest.raises(BadMedia, match=cause):
        Video(tmp_path / "clip.mp4")


def test_a_file_that_hangs_the_decoder_is_named(tmp_path, monkeypatch):
    playlist(tmp_path / "clip.mp4")
    monkeypatch.setattr("anialign.io.video.containers.CONTAINERS", "concat,mov")
    monkeypatch.setattr("anialign.io.video.limits.PATIENCE_SECONDS", 0.5)
    with pytest.raises(BadMedia, match=r"clip\.mp4: the decoder hangs"):
        Video(tmp_path / "clip.mp4")


def test_a_huge_picture_is_refused_before_it_is_decoded(tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    with pytest.raises(BadMedia, match="over 80 megapixels"):
        read_image(tmp_path / "huge.png")


def test_a_title_that_is_not_utf_8_does_not_matter(drawn, tmp_path):
    clip, titled = drawn()[0], tmp_path / "titled.mp4"
    with av.open(clip) as source, av.open(titled, "w") as copy:
        copy.metadata["title"] = "TITLE!"
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in (packet for packet in source.demux() if packet.dts is not None):
            packet.stream = stream
            copy.mux(packet)
    titled.write_bytes(titled.read_bytes().replace(b"TITLE!", "題名前".encode("shift_jis")))
    assert (read_frames(titled) == read_frames(clip)).all()
