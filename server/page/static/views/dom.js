// Builds elements. Text that is given here always stays text.

import { once } from "./clicks.js";

/** @typedef {Node | string | false | null | undefined} Child */

/** @type {WeakMap<Element, string>} */
const drawn = new WeakMap();

/**
 * Returns one of index.html's elements.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} id
 */
export const find = (tag, id) =>
  /** @type {HTMLElementTagNameMap[Tag]} */ (document.querySelector(`${tag}#${id}`));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<Omit<HTMLElementTagNameMap[Tag], "dataset">> & {dataset?: object}} properties
 * @param {Child[]} children
 */
export function element(tag, { dataset, ...properties } = {}, ...children) {
  const made = document.createElement(tag);
  Object.assign(made, properties);
  Object.assign(made.dataset, dataset);
  made.append(...present(children));
  return made;
}

/** @type {(className: string, ...children: Child[]) => HTMLDivElement} */
export const box = (className, ...children) => element("div", { className }, ...children);

/**
 * @param {Child} label
 * @param {() => void} act
 * @param {Parameters<typeof element<"button">>[1]} [properties]
 */
export const button = (label, act, properties) =>
  element("button", { type: "button", onclick: once(act), ...properties }, label);

/**
 * Builds a node's children anew, but only if the facts that they show have changed.
 * @type {(node: Element, facts: unknown, build: () => Child[]) => void}
 */
export function redraw(node, facts, build) {
  const text = JSON.stringify(facts);
  if (drawn.get(node) === text) return;
  drawn.set(node, text);
  node.replaceChildren(...present(build()));
}

/** @type {(headings: string[], rows: Child[][]) => HTMLTableElement} */
export function table(headings, rows) {
  const head = element("tr", {}, ...headings.map((text) => element("th", {}, text)));
  // A narrow screen shows the heading beside each cell.
  /** @type {(content: Child, at: number) => HTMLElement} */
  const cell = (content, at) => element("td", { dataset: { heading: headings[at] } }, content);
  return element("table", {}, head, ...rows.map((cells) => element("tr", {}, ...cells.map(cell))));
}

/**
 * True while an input method owns Enter and Escape. Safari says so only by this key code.
 * @param {KeyboardEvent} event
 */
export const isComposing = (event) => event.isComposing || event.keyCode === 229;

/** @type {(input: HTMLInputElement, take: (files: File[]) => void) => void} */
export function onFilesChosen(input, take) {
  input.onchange = () => {
    take([...(input.files ?? [])]);
    input.value = ""; // So that the same file can be chosen again.
  };
}

/** @param {Child[]} children */
const present = (children) => children.flatMap((child) => child || []);
