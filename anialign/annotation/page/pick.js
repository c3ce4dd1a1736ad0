// The form that asks for the best of several takes, and then for the worst.

import { button, make } from "./elements.js";
import { text } from "./texts.js";

export class PickForm {
  /** This holds the best take's place, once it is chosen. */
  history = [];

  constructor(screen, { send, input, player }) {
    Object.assign(this, { send, input, figures: player.figures });
    player.videos.forEach((video, place) => video.addEventListener("click", event => {
      // An enlarged player hides the question, so a click there only pauses.
      if (player.enlarged) return;
      event.preventDefault();
      input(() => this.#choose(place))();
    }, { capture: true }));
  }

  keys() {
    return Object.fromEntries(this.figures.slice(0, 10).map((_, place) => [(place + 1) % 10, () => this.#choose(place)]));
  }

  undo() {
    this.history.pop();
  }

  summary({ best, worst }) {
    return text("picked")(best + 1, worst + 1);
  }

  draw() {
    const [best] = this.history, asksWorst = best !== undefined;
    const buttons = this.figures.map((figure, place) => {
      figure.className = place === best ? "best" : asksWorst ? "maybe-worst" : "maybe-best";
      figure.querySelector("figcaption > span").textContent = place === best ? text("isBest") : "";
      return button(`${place + 1}`, this.input(() => this.#choose(place)), { className: "primary", disabled: place === best });
    });
    return [make("div", { className: `ask ${asksWorst ? "bad" : "good"}` },
      make("h2", {}, text(asksWorst ? "worst" : "best")), make("div", { className: "choices" }, ...buttons))];
  }

  #choose(place) {
    const [best] = this.history;
    if (best === undefined) this.history.push(place);
    else if (place !== best) this.send({ best, worst: place });
  }
}
