// The dialog in which a rater chooses their name from those known, or gives a new one.

import { $, button } from "./elements.js";
import { text } from "./texts.js";

/** Resolve to the chosen name, or to "" if the dialog is dismissed. */
export function chooseName(known) {
  const dialog = $("names"), field = dialog.querySelector("input"), choose = name => dialog.close(name);
  const list = () => {
    const typed = field.value.trim().toLowerCase(), matching = known.filter(name => name.toLowerCase().includes(typed));
    $("known").replaceChildren(...matching.map(name => button(name, () => choose(name))));
  };
  dialog.querySelector("h1").textContent = text("who");
  dialog.querySelector("label > span").textContent = text("newName");
  dialog.querySelector(".primary").textContent = text("start");
  dialog.querySelector("form").onsubmit = event => { event.preventDefault(); choose(field.value.trim()); };
  Object.assign(field, { value: "", oninput: list });
  list();
  dialog.returnValue = "";
  dialog.showModal();
  field.focus();
  return new Promise(resolve => { dialog.onclose = () => resolve(dialog.returnValue); });
}
