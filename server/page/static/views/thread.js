// Draws the open conversation's messages. Each keeps its node for as long as it is shown.

import { current } from "../state/conversations.js";
import { shownPath } from "../state/tree.js";
import { replyInProgress } from "../state/writing.js";
import { find } from "./dom.js";
import { MessageView } from "./message.js";
import { followTheEnd, scrollTo } from "./scrolling.js";

const thread = find("div", "thread");
/** @type {Map<string, MessageView>} */
const views = new Map();
let [drawnId, sought] = ["", ""];

/** @param {string} id An entry, to which the next drawing scrolls. */
export function seek(id) {
  sought = id;
}

export function drawThread() {
  const [path, growing] = [shownPath(current), replyInProgress(current)];
  const shown = new Set(path.map(({ entry }) => entry.id));
  for (const [id, view] of views) {
    if (shown.has(id)) continue;
    view.node.remove();
    view.reply?.close();
    views.delete(id);
  }
  // Two paths through a tree share only their beginning, so new nodes always go at the end.
  for (const step of path) {
    const { entry } = step;
    const view = views.get(entry.id) ?? new MessageView(current, entry);
    view.draw(step, step === path.at(-1), entry.id === growing);
    if (!views.has(entry.id)) thread.append(view.node);
    views.set(entry.id, view);
  }
  thread.ariaBusy = `${Boolean(growing)}`;
  if (drawnId !== current.id) followTheEnd();
  drawnId = current.id;
  const found = views.get(sought);
  if (found) scrollTo(found.node);
  if (found) sought = "";
}
