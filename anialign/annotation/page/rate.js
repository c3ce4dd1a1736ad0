// The form that scores one clip in each dimension of the rubric.

import { $, button, make } from "./elements.js";
import { language, text } from "./texts.js";

const { rubric, marks } = JSON.parse($("setup").textContent);
const keyOf = mark => mark !== "10" ? mark : marks.includes("0") ? "t" : "0";
const wording = texts => texts[language()] ?? texts.en;
const titleOf = texts => wording(texts).title.replace(/:$/, "");
const stepOf = score => Math.round(score * (marks.length - 1));

function meaningOf(texts, step) {
  const meanings = wording(texts).marks.length ? wording(texts).marks : text("marks");
  return meanings[Math.round(step / (marks.length - 1) * (meanings.length - 1))];
}

export class RateForm {
  /** These are the states before each input, for undo. */
  history = [];
  row = 0;
  /** A score is from 0 to 1, and null where the rater has chosen to leave the row empty. */
  entered = {};
  /** Unsaved marks are kept in the tab under this name, so they outlive a reload, a skip and a change of mode. */
  #draft;

  constructor(screen, { send, input }) {
    Object.assign(this, { send, input, earlier: screen.scores });
    this.#draft = JSON.stringify(["draft", screen.rater, screen.item]);
    Object.assign(this, JSON.parse(sessionStorage.getItem(this.#draft)));
    const needs = { text_consistency: screen.prompt, image_consistency: screen.images.image, character_consistency: screen.images.image };
    this.questions = rubric.filter(([name]) => !(name in needs) || needs[name]);
  }

  /** An answer that was taken back keeps its earlier scores, but for those that are entered again. */
  get scores() { return { ...this.earlier, ...this.entered }; }
  get given() { return Object.fromEntries(Object.entries(this.scores).filter(([, score]) => score !== null)); }

  keys() {
    const move = by => () => { this.row = Math.max(Math.min(this.row + by, this.questions.length - 1), 0); };
    return {
      ...Object.fromEntries(marks.map((mark, step) => [keyOf(mark), () => this.#score(this.row, step)])),
      x: () => this.#score(this.row, null), enter: () => this.#save(), arrowup: move(-1), arrowdown: move(1),
    };
  }

  undo() {
    Object.assign(this, this.history.pop());
    this.#keepDraft();
  }

  saved() {
    sessionStorage.removeItem(this.#draft);
  }

  summary(given) {
    return this.questions.map(([name]) => name in given ? marks[stepOf(given[name])] : "–").join(" · ");
  }

  draw() {
    const disabled = !Object.keys(this.given).length;
    const save = button(text("save"), this.input(() => this.#save()), { key: "Enter", className: "primary", disabled });
    const hint = make("p", { className: "note" }, text(this.earlier ? "editHint" : "rateHint"));
    const rows = this.questions.map((question, row) => this.#drawRow(question, row));
    return [
      make("div", { className: "questions" }, ...rows, make("div", { className: "save" }, hint, save)),
      rows.length ? drawGuide(this.questions[this.row]) : "",
    ];
  }

  #score(row, step) {
    const [name] = this.questions[row] ?? [], score = step === null ? null : step / (marks.length - 1);
    if (!name) return;
    if (this.entered[name] !== score) this.history.push({ entered: this.entered, row });
    this.entered = { ...this.entered, [name]: score };
    const open = this.questions.flatMap(([name], place) => name in this.entered ? [] : place);
    this.row = open.find(place => place > row) ?? open[0] ?? row;
    this.#keepDraft();
    if (!open.length) this.#save();
  }

  #keepDraft() {
    const { entered, row, history } = this;
    sessionStorage.setItem(this.#draft, JSON.stringify({ entered, row, history }));
  }

  #save() {
    if (Object.keys(this.given).length) this.send(this.given);
  }

  #drawRow([name, texts], row) {
    const score = this.scores[name], title = titleOf(texts);
    const choice = (label, step, properties) => button(label, this.input(() => this.#score(row, step)), properties);
    const buttons = marks.map((mark, step) => choice(mark, step, {
      title: meaningOf(texts, step),
      ariaPressed: typeof score === "number" && stepOf(score) === step,
      key: keyOf(mark) !== mark && keyOf(mark).toUpperCase(),
    }));
    const empty = choice("X", null, { title: text("empty"), ariaLabel: text("empty"), ariaPressed: score === null, className: "empty" });
    return make("div", { className: "question", role: "group", ariaLabel: title, ariaCurrent: row === this.row },
      make("b", { onclick: this.input(() => { this.row = row; }) }, title),
      make("div", { className: "marks" }, ...buttons, empty));
  }
}

/** Return what a dimension asks, and what each mark means. It stands apart, so that no button moves under the pointer. */
function drawGuide([, texts]) {
  const legend = [...Map.groupBy(marks, (_, step) => meaningOf(texts, step))].map(([meaning, alike]) =>
    make("li", {}, make("b", {}, alike.length > 1 ? `${alike[0]}–${alike.at(-1)}` : alike[0]), ` ${meaning}`));
  return make("div", { className: "guide" },
    make("p", {}, make("b", {}, titleOf(texts)), ` ${wording(texts).guide}`), make("ul", {}, ...legend));
}
