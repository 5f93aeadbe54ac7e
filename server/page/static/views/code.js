// Blocks of code, and the buttons that copy.

import { box, button, element } from "./dom.js";

const COPIED_MS = 1500;

/** @param {() => string} readText */
export function copyButton(readText) {
  const made = button("Copy", async () => {
    await copy(readText());
    made.focus();
    made.textContent = "Copied";
    setTimeout(() => (made.textContent = "Copy"), COPIED_MS);
  });
  return made;
}

/** @param {(Node | string)[]} content */
export function codeBlock(...content) {
  const code = element("pre", { tabIndex: 0 }, ...content);
  const readText = () => (code.textContent ?? "").replace(/\n$/, "");
  return box("code", code, copyButton(readText));
}

/** @param {string} text */
async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page on another machine's plain HTTP has no clipboard object.
  const holder = document.body.appendChild(element("textarea", { value: text }));
  holder.select();
  document.execCommand("copy");
  holder.remove();
}
