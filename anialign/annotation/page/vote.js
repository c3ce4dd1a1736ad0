// The form that asks which of two clips is better, in a duel or in the blind study.

import { button, make } from "./elements.js";
import { text } from "./texts.js";

const KEYS = { left: "1", tie: "t", right: "2" };

export class VoteForm {
  history = [];

  constructor(screen, { send, input }) {
    Object.assign(this, { mode: screen.mode, send, input });
  }

  keys() {
    return Object.fromEntries(Object.entries(KEYS).map(([vote, key]) => [key, () => this.send({ vote })]));
  }

  summary({ vote }) {
    return vote === "tie" ? text("tie") : text("better")(KEYS[vote]);
  }

  draw() {
    const buttons = Object.entries(KEYS).map(([vote, key]) =>
      button(this.summary({ vote }), this.input(this.keys()[key]), { key: key.toUpperCase(), className: vote === "tie" ? "" : "primary" }));
    return [make("h2", {}, text(`${this.mode}Question`)), make("div", { className: "choices" }, ...buttons)];
  }
}
