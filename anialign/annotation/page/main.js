// This draws the page around the session, and passes keys and clicks to it.

import { $, button, make } from "./elements.js";
import { labelMedia } from "./media.js";
import { chooseName } from "./names.js";
import { ask } from "./requests.js";
import { Session } from "./session.js";
import { text } from "./texts.js";

const session = new Session(draw), { requests, input } = session;
const undo = input(() => session.undo()), skip = input(() => session.screen.item && session.send({}));

/** Replace an element's children if they have changed. Replacing a button while it is pressed would lose the click. */
function update(id, ...children) {
  const drawn = make("div", {}, ...children);
  if (drawn.innerHTML !== $(id).innerHTML) $(id).replaceChildren(...drawn.childNodes);
}

function draw() {
  const { screen, form, trouble } = session;
  document.body.ariaBusy = session.busy;
  Object.assign($("message"), { hidden: !trouble, className: `notice ${trouble === "slow" ? "warn" : "bad"}` });
  update("message", trouble && make("span", {}, text(trouble)), requests.retry && button(text("retry"), () => requests.retry?.()));
  // An enlarged player would cover the message.
  if (trouble) for (const player of document.querySelectorAll("clip-player")) player.close();
  Object.assign($("rater"), { textContent: screen?.rater ?? text("who"), disabled: requests.writing });
  if (!screen) return;
  Object.assign(localStorage, { rater: screen.rater, mode: screen.mode });
  Object.assign($("work"), { hidden: !screen.item, className: screen.mode });
  $("work").dataset.item = screen.item ?? "";
  $("finished").hidden = Boolean(screen.item);
  update("finished", make("h1", {}, text("finished")), make("p", { className: "note" }, text("waiting")));
  drawForm(form);
  drawHeader(session);
  drawFooter(session);
}

let drawnForm = null;

function drawForm(form) {
  const scrolled = form === drawnForm ? $("form").querySelector(".questions")?.scrollTop : 0;
  // Another form's buttons may look the same, and would answer for it.
  if (form !== drawnForm) $("form").replaceChildren();
  drawnForm = form;
  update("form", ...form?.draw() ?? []);
  $("form").querySelector(".questions")?.scrollTo(0, scrolled);
  $("form").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
}

function drawHeader({ screen, progress: { done, left, modes } }) {
  const open = mode => () => session.open({ mode, rater: session.screen.rater });
  update("modes", ...[...new Set([...modes, screen.mode])].map(mode =>
    button(text(mode), open(mode), { ariaPressed: mode === screen.mode, disabled: requests.writing })));
  Object.assign($("bar"), { max: done + left || 1, value: done });
  $("count").textContent = text("progress")(done, left);
}

function drawFooter({ screen, form, receipt, progress: { last, skipped } }) {
  const hasInput = form?.history.length;
  document.querySelector("footer").hidden = false;
  update("saved", ...receipt ? [
    receipt.picture && make("img", { src: receipt.picture, alt: "" }),
    make("b", { className: receipt.text === "saved" ? "good" : "warn" }, text(receipt.text)),
    make("span", {}, receipt.summary?.()),
  ] : []);
  update("commands",
    skipped && button(text("reopen")(skipped), input(() => session.reopenSkipped())),
    button(text(hasInput || !last ? "undo" : "undoSaved"), undo, { key: "U", disabled: !hasInput && !last }),
    screen.item && button(text("skip"), skip, { key: "S" }));
}

/** Open the mode that was last in use, under this name or one that the rater chooses. */
async function enter(name) {
  const lobby = await requests.run(() => ask("lobby"));
  const rater = lobby && (name || await chooseName(lobby.raters));
  document.activeElement.blur();
  const mode = lobby?.modes.find(mode => mode === localStorage.mode) ?? lobby?.modes[0] ?? "rate";
  if (rater) await session.open({ mode, rater });
}

function setLanguage(code) {
  document.documentElement.lang = $("language").value = code;
  labelMedia();
  draw();
}

document.onkeydown = event => {
  const key = event.key.normalize("NFKC").toLowerCase();
  const forControl = event.target.matches("select") || event.target.matches("button") && [" ", "enter"].includes(key);
  if ($("names").open || forControl || event.ctrlKey || event.metaKey || event.altKey) return;
  const formAction = session.form?.keys()[key], action = formAction ? input(formAction) : { u: undo, s: skip }[key];
  if (!action) return session.player?.handleKey(event);
  event.preventDefault();
  // A key held down would answer item after item.
  if (event.repeat) return;
  // An enlarged key frame hides the clips, so the key only closes it. An enlarged clip hides what the key does.
  const keyFrames = $("key-frames").querySelector(":popover-open");
  if (keyFrames) return keyFrames.close();
  session.player?.close();
  action();
};
window.onbeforeunload = event => { if (requests.writing) event.preventDefault(); };
$("rater").onclick = () => enter();
$("language").onchange = ({ target }) => {
  setLanguage(localStorage.language = target.value);
  target.blur();
};
setLanguage(localStorage.language ?? (navigator.language.startsWith("ja") ? "ja" : "en"));
enter(localStorage.rater);
