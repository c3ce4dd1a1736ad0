// A session holds what is on screen, and turns a rater's inputs into requests. An answer is always sent under the
// rater, the mode and the clips of the screen that it was given on.

import { addressesFor, showMedia, withFiles } from "./media.js";
import { PickForm } from "./pick.js";
import { RateForm } from "./rate.js";
import { ask, Requests } from "./requests.js";
import { VoteForm } from "./vote.js";

// A form has draw(), keys(), summary(given), and a `history` of the inputs that its undo() takes back.
// It may have saved(), which is called once the server has its answer.
const FORMS = { rate: RateForm, duel: VoteForm, pick: PickForm, compare: VoteForm };
// A new item takes no input for this long, so that the second half of a double click does not answer it unseen.
const UNSEEN_MS = 500;
const POLL_MS = 4000;

// crypto.randomUUID exists only under HTTPS and on loopback.
const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export class Session {
  screen = null;
  progress = null;
  player = null;
  /** This is null while there is nothing that can be judged. */
  form = null;
  /** This tells of the last answer or undo: a key of texts.js, and for an answer its picture and its summary. */
  receipt = null;
  #unseen = false;
  #ahead = null;

  constructor(onChange) {
    this.onChange = onChange;
    this.requests = new Requests(onChange);
  }

  get busy() { return this.requests.busy || this.#unseen; }
  get trouble() { return this.requests.trouble ?? (this.screen?.item && !this.form ? "unreadable" : null); }
  get #visit() { return { mode: this.screen.mode, rater: this.screen.rater }; }

  /** Return a handler for a rater's input, which does nothing while the page is busy. */
  input = action => () => {
    if (this.busy || !this.screen) return;
    action();
    this.onChange();
  };

  async open(visit) {
    const screen = await this.requests.run(() => this.#next(visit));
    if (!screen) return;
    this.receipt = null;
    this.#show(screen);
  }

  async send(given) {
    const { form, screen: { item, clips } } = this;
    const answer = { ...this.#visit, id: newId(), item, shown: clips.map(clip => clip.name), given };
    const progress = await this.requests.run(() => ask("answer", answer), { writes: true });
    if (!progress) return;
    const picture = clips.length && addressesFor("receipt")(clips[given.best ?? Number(given.vote === "right")].poster);
    const skips = !Object.keys(given).length;
    if (!skips) form.saved?.();
    this.receipt = { text: skips ? "skipped" : "saved", picture, summary: () => skips ? "" : form.summary(given) };
    this.progress = progress;
    const ahead = this.#ahead, visit = this.#visit;
    const screen = await this.requests.run(async () => {
      const fetched = await ahead;
      return fetched?.item ? { ...fetched, progress } : this.#next(visit);
    });
    if (screen) this.#show(screen);
  }

  /** Take back the last input on this screen, or else the last answer that was saved. */
  async undo() {
    if (this.form?.history.length) return this.form.undo();
    if (!this.progress.last) return;
    const undo = { ...this.#visit, id: this.progress.last };
    const screen = await this.requests.run(async () => withFiles(await ask("undo", undo)), { writes: true });
    if (!screen) return;
    this.receipt = { text: "takenBack" };
    this.#show(screen);
  }

  async reopenSkipped() {
    const visit = this.#visit;
    if (await this.requests.run(() => ask("reopen", visit), { writes: true })) await this.open(visit);
  }

  async #next(request) {
    return withFiles(await ask("next", request));
  }

  async #show(screen) {
    const player = showMedia(screen), actions = { send: given => this.send(given), input: this.input, player };
    Object.assign(this, { screen, player, progress: screen.progress, form: player && new FORMS[screen.mode](screen, actions) });
    // A browser may fail on a clip that the server could read.
    player?.addEventListener("error", () => {
      if (this.player === player) this.form = null;
      this.onChange();
    }, { capture: true });
    // If this fails, the next item is asked for again when it is needed.
    this.#ahead = screen.item && this.#next({ ...this.#visit, on_screen: [screen.item] }).catch(() => null);
    this.#unseen = true;
    this.onChange();
    await player?.ready;
    await new Promise(resolve => setTimeout(resolve, UNSEEN_MS));
    if (this.screen !== screen) return;
    this.#unseen = false;
    this.onChange();
    if (!screen.item) this.#awaitNewClips(screen);
  }

  async #awaitNewClips(empty) {
    while (this.screen === empty) {
      await new Promise(resolve => setTimeout(resolve, POLL_MS));
      const idle = () => this.screen === empty && !this.busy;
      const screen = idle() && await this.#next(this.#visit).catch(() => null);
      if (!screen || !idle()) continue;
      if (screen.item) return this.#show(screen);
      this.progress = screen.progress;
      this.onChange();
    }
  }
}
