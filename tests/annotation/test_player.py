"""The player that every page shares. Frames are read back from the pixels that the browser shows."""

import base64
from fractions import Fraction
from itertools import groupby
from statistics import median

import pytest
from real_clips import HEIGHT, WIDTH, cut

from anialign.annotation.media import poster, viewable
from anialign.reports.pages import render

RATES = {"wan": (8, 8), "veo": (12, 12), "hy": (30, 45)}
"""Each clip's frame rate and number of frames."""
PAGE = """<!doctype html><html lang="en"><head>{% include "shared/head.html" %}</head><body>
{% for _ in range(rows) %}<clip-player {{ attributes }}>
<figure><img src="{{ image }}"><figcaption>start</figcaption></figure>
{% for clip in clips %}<figure><video data-src="{{ clip.uri }}" poster="{{ clip.poster }}" width="{{ width }}"
  height="{{ height }}" data-fps="{{ clip.fps }}" data-frames="{{ clip.frames }}"></video>
  <figcaption></figcaption></figure>
{% endfor %}</clip-player>{% endfor %}
<script>
const player = document.querySelector("clip-player");
const all = selector => [...document.querySelectorAll(selector)];
const boxes = selector => all(selector).map(element => element.getBoundingClientRect().toJSON());
const wait = ms => new Promise(resolve => setTimeout(resolve, ms));
const shown = () => player.videos.map(video => {
  const canvas = new OffscreenCanvas({{ width }}, 16).getContext("2d");
  canvas.drawImage(video, 0, 0);
  const isSet = bit => canvas.getImageData((bit + 0.5) * {{ width }} / 8, 8, 1, 1).data[1] > 127;
  return [...Array(8).keys()].reduce((number, bit) => number + (isSet(bit) << bit), 0);
});
</script>"""


def uri(kind, content):
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


@pytest.fixture(scope="module")
def clips(real_data, tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("clips"), {}
    for name, (fps, frames) in RATES.items():
        clip = cut(real_data / f"animationbench/clips/{name}_bird2.mp4", folder / f"{name}.mp4", frames, fps)
        pictures = {"uri": uri("video/mp4", clip.read_bytes()), "poster": uri("image/jpeg", poster(clip))}
        made[name] = {"fps": fps, "frames": frames, **pictures}
    return made


@pytest.fixture
def open_player(any_tab, clips, real_data, tmp_path):
    page, image = any_tab, uri("image/jpeg", viewable(real_data / "animationbench/images/blue-bird.jpg"))

    def open_(*names, attributes="", rows=1):
        (tmp_path / "player.html").write_text(PAGE)
        values = {"clips": [clips[name] for name in names], "image": image, "width": WIDTH, "height": HEIGHT}
        (tmp_path / "page.html").write_text(render("player.html", tmp_path, attributes=attributes, rows=rows, **values))
        page.set_viewport_size({"width": 1000, "height": 600})
        page.goto((tmp_path / "page.html").as_uri())
        page.wait_for_function("player.videos?.every(video => video.readyState > 1 && !video.seeking)")
        page.evaluate("player.focus()")
        return page

    return open_


def shows(page, *frames):
    page.wait_for_function(f"String(shown()) === String({list(frames)})")


def click(page, selector, place=0, across=0.5):
    box = page.evaluate(f"boxes({selector!r})")[place]
    page.mouse.click(int(box["x"] + across * box["width"]), int(box["y"] + box["height"] / 2))


def test_arrow_keys_reach_every_frame_at_mixed_rates(open_player):
    page = open_player("wan", "veo")
    times = sorted({Fraction(frame, fps) for fps in (8, 12) for frame in range(fps)})
    for time in [*times[1:], 0]:
        page.keyboard.press("ArrowRight")
        shows(page, int(time * 8), int(time * 12))
    page.keyboard.press("ArrowLeft")
    shows(page, 7, 11)
    assert page.evaluate("all('output').map(output => output.value)") == ["8 / 8", "12 / 12"]


def test_the_scrub_bar_and_a_mark_lead_to_a_frame_which_stays(open_player):
    page = open_player("wan", "hy", attributes="autoplay")
    click(page, "input", across=0.998)
    # The shorter clip holds its last frame.
    shows(page, 7, 44)
    page.evaluate("player.mark(20, 'worst', 1)")
    click(page, "[title=worst]")
    shows(page, 5, 20)
    page.evaluate("document.body.style.height = '300vh', scrollTo(0, 1200)")
    page.wait_for_function("!player.videos[0].src")
    page.evaluate("scrollTo(0, 0)")
    page.wait_for_function("player.videos.every(video => video.readyState > 1)")
    page.evaluate("wait(400)")
    shows(page, 5, 20)
    assert page.evaluate("player.videos.map(video => video.paused)") == [True, True]


def test_clips_start_together_and_wait_for_one_that_falls_behind(open_player):
    page = open_player("hy", "hy", "hy")

    def gaps_until_the_loop():
        return page.evaluate("""(async () => {
          const gaps = [];
          for (let before = 0; player.time >= before; await wait(20)) {
            const times = player.videos.map(video => video.currentTime);
            gaps.push(Math.max(...times) - Math.min(...times));
            before = player.time;
          }
          return gaps;
        })()""")

    page.keyboard.press(" ")
    assert max(gaps_until_the_loop()) < 0.2
    page.wait_for_function("player.time > 0.05")
    page.evaluate("player.videos[1].pause(), wait(900)")
    assert page.evaluate("player.videos[0].currentTime - player.videos[1].currentTime") < 0.3
    page.evaluate("player.videos[1].play()")
    gaps = gaps_until_the_loop()
    assert median(gaps[len(gaps) // 2 :]) < 0.05


def test_slow_motion_takes_four_times_as_long(open_player):
    page = open_player("hy")
    for key in "mm ":
        page.keyboard.press(key)
    page.wait_for_function("player.time > 0.02")
    speed = page.evaluate("""(async () => {
      const [video] = player.videos, [time, clock] = [video.currentTime, performance.now()];
      await wait(1000);
      return 1000 * (video.currentTime - time) / (performance.now() - clock);
    })()""")
    assert speed == pytest.approx(0.25, abs=0.1)


def test_two_clips_flip_in_one_place_and_a_clip_or_the_start_image_fills_the_window(open_player):
    page = open_player("wan", "veo")
    in_front, apart = "all('img, video').indexOf(document.elementFromPoint(500, 200))", page.evaluate("boxes('figure')")
    for place in (1, 2, 1):
        page.keyboard.press("f")
        assert page.evaluate(in_front) == place
    first, second = page.evaluate("boxes('video')")
    assert first == second
    page.keyboard.press("g")
    for place in (0, 2):
        click(page, "figure > button", place)
        assert page.evaluate(in_front) == place
        assert page.evaluate("boxes('img, video')")[place]["height"] > 500
        page.keyboard.press("Escape")
    assert page.evaluate("boxes('figure')") == apart


@pytest.mark.slow
def test_only_players_on_screen_load_and_the_page_does_not_jump(open_player):
    page = open_player("wan", "veo", attributes="autoplay", rows=150)

    def loaded():
        flags = page.evaluate("all('video').map(video => Boolean(video.src))")
        assert sum(flags) <= 10
        return [flag for flag, _ in groupby(flags)]

    assert loaded() == [True, False]
    height = page.evaluate("document.body.scrollHeight")
    page.evaluate(f"scrollTo(0, {height})")
    page.wait_for_function("all('video').at(-1).currentTime > 0.1")
    assert (loaded(), page.evaluate("document.body.scrollHeight")) == ([False, True], height)
