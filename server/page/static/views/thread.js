// Draws the open conversation's messages. Each keeps its node for as long as it is shown.

import { current } from "../state/conversations.js";
import { pairResults } from "../state/results.js";
import { shownPath } from "../state/tree.js";
import { replyInProgress } from "../state/writing.js";
import { find } from "./dom.js";
import { MessageView } from "./message.js";
import { followTheEnd, scrollTo } from "./scrolling.js";

/** @import {Hit} from "../state/search.js" */

const thread = find("div", "thread");
/** @type {Map<string, MessageView>} */
const views = new Map();
let drawnId = "";
/** @type {Hit} */
let sought = {};

/** @param {Hit} hit The next drawing scrolls to it. */
export function seek(hit) {
  sought = hit;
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
  const kept = path.map(({ entry }) => entry).filter(({ id }) => !current.get(`deleted:${id}`));
  const { unanswered, strays } = pairResults(kept);
  // Two paths through a tree share only their beginning, so new nodes always go at the end.
  for (const step of path) {
    const { entry } = step;
    const view = views.get(entry.id) ?? new MessageView(current, entry);
    const isUnpaired = strays.has(entry) || Boolean(unanswered.get(entry)?.length);
    view.draw(step, isUnpaired, entry.id === growing);
    if (!views.has(entry.id)) thread.append(view.node);
    views.set(entry.id, view);
  }
  thread.ariaBusy = `${Boolean(growing)}`;
  if (drawnId !== current.id) followTheEnd();
  drawnId = current.id;
  const found = views.get(sought.entry ?? "");
  if (!found) return;
  if (sought.isInThought) found.reply?.unfold();
  scrollTo(found.node);
  sought = {};
}
