// The lines at the top of the page: what is wrong with the server or the browser, and the outcome
// of the user's latest action.

import { changed } from "../state/changes.js";
import { storageFault } from "../state/database.js";
import { needsKey, server } from "../state/server.js";
import { button, element, find, redraw } from "./dom.js";
import { askForKey } from "./login.js";

/** @import {Child} from "./dom.js" */
/** @typedef {{text: string, label?: string, act?: () => void, isFault?: boolean}} Line */

/** @type {Line[]} */
let passing = [];
let announcements = 0;

/** @param {Line[]} lines They replace the last ones, and stay until they are dismissed. */
export function announce(...lines) {
  passing = lines;
  announcements++;
  changed();
}

/**
 * Does something with each of some files, and tells the user of those that fail.
 * @type {<Item>(items: Item[], act: (item: Item) => Promise<unknown>) => Promise<void>}
 */
export async function tryEach(items, act) {
  /** @type {Line[]} */
  const faults = [];
  for (const item of items) {
    await act(item).catch(({ message }) => faults.push({ text: message, isFault: true }));
  }
  announce(...faults);
}

/** @type {(line: Line, ...more: Child[]) => HTMLElement} */
export const lineNode = ({ text, label, act, isFault }, ...more) =>
  element(
    "div",
    { className: isFault ? "line fault" : "line", role: isFault ? "alert" : "status" },
    element("span", {}, text),
    act && button(label, act),
    ...more,
  );

export function drawAlerts() {
  const ofServer = needsKey()
    ? { text: "This server needs its key.", label: "Enter the key", act: askForKey }
    : { text: server.error?.message ?? "" };
  const lasting = [ofServer, { text: storageFault }].filter(({ text }) => text);
  redraw(find("div", "alerts"), [lasting, announcements], () => [
    ...lasting.map((line) => lineNode({ ...line, isFault: true })),
    ...passing.map((line) => {
      const dismiss = () => announce(...passing.filter((other) => other !== line));
      return lineNode(line, button("×", dismiss, { ariaLabel: "Dismiss" }));
    }),
  ]);
}
