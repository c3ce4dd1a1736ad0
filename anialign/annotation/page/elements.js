// These functions build the page's elements. Text is always added as text, never as markup.

export const $ = id => document.getElementById(id);

export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

/** Return a button that shows its key. A click does not focus it, so Space and Enter keep their meanings. */
export function button(label, action, { key, ...properties } = {}) {
  // The second half of a double click may land on a row that has just scrolled into that place.
  const onclick = event => event.detail > 1 || action();
  const hint = key && make("kbd", { ariaHidden: true }, key);
  return make("button", { type: "button", onclick, onmousedown: event => event.preventDefault(), ...properties }, label, hint);
}
