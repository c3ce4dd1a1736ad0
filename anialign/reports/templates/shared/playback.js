// Playback keeps several <video> elements on one clock. Each has data-src, data-fps and data-frames.

// A clip that is this many seconds ahead of the last is slowed, or else stopped until the last catches up.
const SLOW_AHEAD = 0.025, STOP_AHEAD = 0.08;
// Times this close are one time, whatever the rounding of a frame rate.
const EPSILON = 1e-4;

const frameCount = video => Number(video.dataset.frames);
const frameStart = (video, frame) => frame / video.dataset.fps;
const frameAt = (video, time) => Math.min(Math.floor((time + EPSILON) * video.dataset.fps), frameCount(video) - 1);

/** Resolve at a video's next event of this name, or when it fails or is unloaded. */
function settled(video, event) {
  const { promise, resolve } = Promise.withResolvers(), listening = new AbortController();
  for (const name of [event, "error", "abort"]) video.addEventListener(name, resolve, { signal: listening.signal });
  return promise.then(() => listening.abort());
}

class Playback {
  time = 0;
  speed = 1;
  playing = false;
  #loading = null;
  // Each command takes a new turn, which ends whatever an earlier command was still waiting for.
  #turn = 0;

  constructor(videos, onChange) {
    Object.assign(this, { videos, onChange });
    const starts = videos.flatMap(video => Array.from({ length: frameCount(video) }, (_, frame) => frameStart(video, frame)));
    /** These are the times at which any clip shows a new frame, so stepping misses none at mixed rates. */
    this.stops = starts.sort((a, b) => a - b).filter((time, place) => !place || time - starts[place - 1] > EPSILON);
  }

  stopAt(time) {
    return this.stops.findLastIndex(stop => stop <= time + EPSILON);
  }

  /** Load the clips, and resolve to whether all of them can be played. */
  async load() {
    await (this.#loading ??= Promise.all(this.videos.map(video => {
      Object.assign(video, { muted: true, playsInline: true, preload: "auto", src: video.dataset.src });
      return settled(video, "loadedmetadata");
    })));
    return this.videos.every(video => !video.error);
  }

  /** Free the decoders, of which a browser has few. The time is kept. */
  unload() {
    this.#turn++;
    if (!this.#loading) return;
    this.#loading = null;
    for (const video of this.videos) {
      video.removeAttribute("src");
      video.load();
    }
  }

  /** Show every clip at a time, and play on from there if asked to. None starts before all are ready. */
  async go(time, playing) {
    const turn = ++this.#turn;
    Object.assign(this, { time, playing });
    for (const video of this.videos) video.pause();
    this.onChange();
    await this.load();
    if (turn !== this.#turn) return;
    const readable = this.videos.filter(video => !video.error);
    await Promise.all(readable.map(video => {
      // A paused clip goes to the middle of its frame, since the edge may round to the frame before.
      const middle = frameStart(video, frameAt(video, time) + 0.5);
      video.currentTime = playing ? time : middle;
      return settled(video, "seeked");
    }));
    if (turn !== this.#turn || !playing || !readable.length) return;
    // Playing a clip that has ended would rewind it.
    const started = await Promise.allSettled(readable.filter(video => !video.ended).map(video => video.play()));
    if (turn !== this.#turn) return;
    // A phone that saves power refuses to play until it is tapped.
    if (started.some(({ reason }) => reason?.name === "NotAllowedError")) return this.go(time, false);
    this.#follow(turn);
  }

  step(by) {
    return this.go(this.stops.at((this.stopAt(this.time) + by) % this.stops.length), false);
  }

  #follow(turn) {
    if (turn !== this.#turn) return;
    const running = this.videos.filter(video => !video.ended && !video.error);
    if (!running.length) return void this.go(0, true);
    this.time = Math.min(...running.map(video => video.currentTime));
    for (const video of running) {
      const ahead = video.currentTime - this.time;
      const rate = this.speed * (ahead > STOP_AHEAD ? 0 : ahead > SLOW_AHEAD ? 0.8 : 1);
      if (video.playbackRate !== rate) video.playbackRate = rate;
    }
    this.onChange();
    requestAnimationFrame(() => this.#follow(turn));
  }
}
