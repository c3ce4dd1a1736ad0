// <clip-player> shows its <figure> children side by side, and plays their clips in step. A figure holds a <figcaption>
// and either an <img> or <video poster width height data-src data-fps data-frames>. Frames count from 0, and are shown
// from 1. A video may have data-marks='[{"frame": 3, "label": "…"}]', which are drawn on the scrub bar.
//
// With `autoplay` it plays while on screen. With `fit` it fills the height that the page gives it.
// It sends `frame` events as its time changes. Clips are loaded only while it is on screen.

const LABELS = {
  en: {
    play: "Play (Space)", pause: "Pause (Space)", back: "Previous frame (←)", forward: "Next frame (→)", scrub: "Frame",
    speed: "Slow motion (M)", flip: "Flip between clips (F)", spread: "Side by side (G)", enlarge: "Enlarge (E)",
    close: "Close (Esc)", enlargeOne: "Enlarge this", error: "This clip cannot be played.",
  },
  ja: {
    play: "再生 (Space)", pause: "一時停止 (Space)", back: "前のコマ (←)", forward: "次のコマ (→)", scrub: "コマ",
    speed: "スロー再生 (M)", flip: "重ねて切り替え (F)", spread: "並べて表示 (G)", enlarge: "拡大 (E)",
    close: "閉じる (Esc)", enlargeOne: "これを拡大", error: "この動画は再生できません。",
  },
};
const CORNERS = "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5";
const ICONS = {
  play: "M7 4v16l13-8z", pause: "M8 5v14M16 5v14", back: "M15 6l-6 6 6 6", forward: "M9 6l6 6-6 6",
  flip: "M4 8h15l-4-4M20 16H5l4 4", spread: "M3 6h7v12H3zM14 6h7v12h-7z", close: "M5 5l14 14M19 5L5 19",
  enlarge: CORNERS, enlargeOne: CORNERS,
};
const SPEEDS = new Map([[1, "1×"], [0.5, "½×"], [0.25, "¼×"]]);
// These sizes, in pixels, are those of player.css.
const GAP = 8, CAPTION = 30, CONTROLS = 40;

const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const onScreen = new IntersectionObserver(entries => {
  for (const { target, isIntersecting } of entries) target.setVisible(isIntersecting);
});

class ClipPlayer extends HTMLElement {
  static observedAttributes = ["lang"];
  #playback = null;
  #buttons = {};
  #slider = null;
  #drawn = "";
  #spacer = element("div");
  #stackedBefore = null;
  #resizes = new ResizeObserver(() => this.#fit());

  connectedCallback() {
    onScreen.observe(this);
  }

  disconnectedCallback() {
    onScreen.unobserve(this);
    this.#resizes.disconnect();
    this.#spacer.remove();
    this.#playback?.unload();
  }

  attributeChangedCallback() {
    if (this.#playback) this.#label();
  }

  get figures() { return [...this.querySelectorAll(":scope > figure")]; }
  get videos() { return [...this.querySelectorAll("video")]; }
  get time() { return this.#built().time; }
  get playing() { return this.#built().playing; }
  get speed() { return this.#built().speed; }
  set speed(speed) {
    this.#built().speed = speed;
    this.#label();
  }
  get enlarged() { return this.matches(":popover-open"); }
  /** This resolves to whether every clip can be played. */
  get ready() { return this.#built().load(); }

  play() { return this.#built().go(this.time, true); }
  pause() { return this.#built().go(this.time, false); }
  step(by) { return this.#built().step(by); }

  /** Pause on a frame of the clip with this index. */
  seek(frame, clip = 0) {
    return this.#built().go(frameStart(this.videos[clip], frame), false);
  }

  /** Put a mark on the scrub bar, which leads to that frame. */
  mark(frame, label, clip = 0) {
    const playback = this.#built(), onclick = () => this.seek(frame, clip);
    const mark = element("button", { type: "button", title: label, ariaLabel: label, onclick });
    mark.style.setProperty("--at", playback.stopAt(frameStart(this.videos[clip], frame)) / this.#slider.max);
    this.#slider.after(mark);
  }

  /** Stack the clips in one place, or bring the next one to the front. */
  flip() {
    const clips = this.videos.map(video => video.parentElement), figures = clips.length > 1 ? clips : this.figures;
    this.#stack(figures[(figures.indexOf(this.#front) + 1) % figures.length]);
  }

  /** Fill the window, with one figure or with whatever is shown now. */
  enlarge(figure = this.#front) {
    this.#built();
    if (!this.enlarged) {
      // The spacer keeps the page behind from moving.
      this.#spacer.style.height = `${this.offsetHeight}px`;
      this.before(this.#spacer);
      this.#stackedBefore = this.#front;
      this.popover = "manual";
      this.showPopover();
      this.focus();
    }
    this.#stack(figure);
  }

  close() {
    if (!this.enlarged) return;
    this.popover = null;
    this.#spacer.remove();
    this.#stack(this.#stackedBefore);
  }

  /** Act on a key. The player gets those typed while it has the focus, and a page may pass it others. */
  handleKey(event) {
    const action = {
      " ": "play", arrowleft: "back", ",": "back", arrowright: "forward", ".": "forward",
      m: "speed", f: "flip", g: "spread", e: "enlarge",
    }[event.key.toLowerCase()];
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "Escape" && this.enlarged) this.close();
    else if (this.#buttons[action]) this.#buttons[action].onclick();
    else return;
    event.preventDefault();
  }

  setVisible(visible) {
    if (visible) this.#built().go(this.time, this.playing);
    else this.#playback?.unload();
  }

  get #front() { return this.querySelector(":scope > [data-front]"); }

  #stack(front) {
    this.toggleAttribute("stacked", Boolean(front));
    for (const figure of this.figures) figure.toggleAttribute("data-front", figure === front);
    this.#fit();
    this.#label();
  }

  #built() {
    if (this.#playback) return this.#playback;
    this.#playback = new Playback(this.videos, () => this.#draw());
    this.#playback.playing = this.hasAttribute("autoplay");
    this.tabIndex = 0;
    // Space belongs to a button that the keyboard has reached.
    this.onkeydown = event => { if (event.key !== " " || !event.target.matches("button:focus-visible")) this.handleKey(event); };
    for (const figure of this.figures) this.#buildFigure(figure);
    if (this.videos.length) this.#buildControls();
    this.videos.forEach((video, clip) => {
      for (const { frame, label } of JSON.parse(video.dataset.marks ?? "[]")) this.mark(frame, label, clip);
    });
    this.#resizes.observe(this);
    this.#label();
    return this.#playback;
  }

  #button(name, onclick) {
    const button = element("button", { type: "button", name, onclick });
    // A click leaves the focus on the player, so that its keys go on working.
    button.onmousedown = event => { event.preventDefault(); this.focus({ preventScroll: true }); };
    return button;
  }

  #buildFigure(figure) {
    const media = figure.querySelector("video, img");
    const toggle = () => this.enlarged && this.#front === figure ? this.close() : this.enlarge(figure);
    figure.append(this.#button("enlargeOne", toggle));
    if (media.matches("img")) return Object.assign(media, { onclick: toggle, onload: () => this.#fit() });
    figure.querySelector("figcaption").prepend(element("output", { ariaLive: "off" }));
    // A browser drops the poster at the first seek, which may be long before it has a frame to show.
    media.style.backgroundImage = `url("${media.poster}")`;
    media.onerror = () => { figure.dataset.error = this.#labels.error; };
    media.onloadedmetadata = () => this.#fit();
    // A page that gives a click another meaning prevents the default, in the capture phase.
    media.onclick = event => { if (!event.defaultPrevented) this.#buttons.play.onclick(); };
  }

  #buildControls() {
    const playback = this.#playback, speeds = [...SPEEDS.keys()];
    const actions = {
      play: () => this.playing ? this.pause() : this.play(),
      back: () => this.step(-1),
      forward: () => this.step(1),
      speed: () => { this.speed = speeds[(speeds.indexOf(this.speed) + 1) % speeds.length]; },
      ...this.figures.length > 1 && { flip: () => this.flip(), spread: () => this.#stack(null) },
      enlarge: () => this.enlarged ? this.close() : this.enlarge(),
    };
    for (const [name, action] of Object.entries(actions)) this.#buttons[name] = this.#button(name, action);
    this.#slider = element("input", { type: "range", max: playback.stops.length - 1, value: 0 });
    this.#slider.oninput = () => playback.go(playback.stops[this.#slider.value], false);
    const scrub = element("div", { className: "scrub" }), controls = element("div", { className: "controls" });
    scrub.append(this.#slider);
    controls.append(...Object.values(this.#buttons).toSpliced(3, 0, scrub));
    this.append(controls);
  }

  get #labels() { return LABELS[this.closest("[lang]")?.lang] ?? LABELS.en; }

  #label() {
    for (const button of this.querySelectorAll(".controls > button, :scope > figure > button")) {
      const closes = this.enlarged && (button.name === "enlarge" || button.parentElement === this.#front);
      const name = closes ? "close" : button.name === "play" && this.playing ? "pause" : button.name;
      button.title = button.ariaLabel = this.#labels[name];
      button.innerHTML = name === "speed" ? SPEEDS.get(this.#playback.speed) : `<svg viewBox="0 0 24 24"><path d="${ICONS[name]}"/></svg>`;
    }
    if (this.#slider) this.#slider.ariaLabel = this.#labels.scrub;
    if (this.#buttons.spread) this.#buttons.spread.hidden = !this.#front;
  }

  #draw() {
    const { time, playing, videos } = this.#playback, stop = this.#playback.stopAt(time);
    if (!videos.length || this.#drawn === `${playing} ${stop}`) return;
    if (!this.#drawn.startsWith(playing)) this.#label();
    this.#drawn = `${playing} ${stop}`;
    this.#slider.value = stop;
    for (const video of videos) {
      video.parentElement.querySelector("output").value = `${frameAt(video, time) + 1} / ${frameCount(video)}`;
    }
    this.dispatchEvent(new CustomEvent("frame", { bubbles: true, detail: { time, frames: videos.map(video => frameAt(video, time)) } }));
  }

  /** Choose the number of columns that makes the clips largest. */
  #fit() {
    if (!this.enlarged && !this.hasAttribute("fit")) return;
    const shown = [...(this.#front ?? this).querySelectorAll(this.#front || !this.videos.length ? "video, img" : "video")];
    // In the box of the widest, all clips are equally high.
    const aspect = Math.max(...shown.map(media => media.videoWidth / media.videoHeight || media.naturalWidth / media.naturalHeight || 0)) || 16 / 9;
    const count = this.#front ? 1 : this.figures.length, padding = this.enlarged ? 2 * GAP : 0;
    const width = this.clientWidth - padding, height = this.clientHeight - padding - (this.#slider ? CONTROLS : 0);
    const tiles = Array.from({ length: count }, (_, place) => {
      const columns = place + 1, rows = Math.ceil(count / columns);
      return Math.floor(Math.min((width - GAP * place) / columns, (height / rows - CAPTION) * aspect));
    });
    const tile = Math.max(...tiles);
    for (const [name, value] of Object.entries({ aspect, columns: tiles.indexOf(tile) + 1, tile: `${tile}px` })) {
      this.style.setProperty(`--${name}`, value);
    }
  }
}

customElements.define("clip-player", ClipPlayer);
