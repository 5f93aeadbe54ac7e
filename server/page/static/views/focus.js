// Sees to it that the focus is never dropped. When its element goes, the focus moves to the next
// with the same `data-focus`, or else to where the user most likely wants it.

import { find } from "./dom.js";

/** @type {HTMLElement | undefined} */
let last;

/** @param {Element} node */
const isShown = (node) => node.checkVisibility({ visibilityProperty: true });

export function restoreFocus() {
  if (!last || isShown(last)) return;
  const active = document.activeElement;
  if (active && active !== document.body && isShown(active)) return;
  const heirs = document.querySelectorAll(`[data-focus="${CSS.escape(last.dataset.focus ?? "")}"]`);
  const heir = [...heirs].find(isShown);
  if (heir instanceof HTMLElement) heir.focus();
  else focusView();
}

export function focusView() {
  // On a phone, focusing the box for a message would cover the reply with a keyboard.
  const hasKeyboard = !matchMedia("(pointer: coarse)").matches;
  const places = [
    ...(hasKeyboard ? [find("textarea", "question")] : []),
    find("div", "messages"),
    ...document.querySelectorAll("section"),
    find("button", "new"),
  ];
  places.find(isShown)?.focus({ preventScroll: true });
}

addEventListener("focusin", ({ target }) => {
  if (target instanceof HTMLElement) last = target;
});
// Whoever clicks on text to select it has let go of the focus.
addEventListener("pointerdown", ({ target }) => {
  if (!(target instanceof Node && last?.contains(target))) last = undefined;
});
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.addEventListener("close", restoreFocus);
}
