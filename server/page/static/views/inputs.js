// Ties each input that has a `data-field` to that field of the open conversation, so that whatever
// is typed there outlasts a reload or a switch. An input that is not valid is left alone.

import { current } from "../state/conversations.js";

/** @typedef {HTMLInputElement & {dataset: {field: "draft"}}} Input Any field of text will do. */

export function drawInputs() {
  for (const each of document.querySelectorAll("[data-field]")) {
    const input = /** @type {Input} */ (each);
    const value = current.get(input.dataset.field) ?? "";
    if (input.validity.valid && input.value !== value) input.value = value;
  }
}

addEventListener("input", ({ target }) => {
  const input = /** @type {Input} */ (target);
  if (input.dataset.field && input.validity.valid) current.set(input.dataset.field, input.value);
});
