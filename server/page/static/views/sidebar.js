// The list of conversations, with its search and those that have been deleted.

import { changed } from "../state/changes.js";
import { current, erase, listed } from "../state/conversations.js";
import { mayBeEvicted } from "../state/persistence.js";
import { search } from "../state/search.js";
import { imported } from "../state/transfer.js";
import { reveal } from "../state/tree.js";
import { replyInProgress } from "../state/writing.js";
import { announce, tryEach } from "./alerts.js";
import { once } from "./clicks.js";
import { box, button, element, find, onFilesChosen, redraw } from "./dom.js";
import { morph } from "./morph.js";
import { openInChat } from "./navigation.js";
import { counted } from "./numbers.js";
import { showOptions } from "./options.js";
import { seek } from "./thread.js";

/** @import {Conversation} from "../state/conversation.js" */
/** @import {Hit} from "../state/search.js" */

const MAX_NAMED = 10;
const [query, importer] = [find("input", "search"), find("input", "saved-files")];
/** @type {Map<Conversation, Hit> | undefined} */
let hits;
let searching = new AbortController();

const deleted = () => listed().filter((each) => each.get("deleted"));

export function drawSidebar() {
  const all = listed();
  const shown = all.filter((each) => !each.get("deleted") && (!hits || hits.has(each)));
  const gone = all.filter((each) => each.get("deleted"));
  drawList(find("ul", "conversations"), shown, item);
  drawList(find("ul", "deleted"), gone, deletedItem);
  find("p", "no-hits").hidden = !hits || shown.length > 0;
  find("details", "trash").hidden = !gone.length;
  morph(find("button", "erase"), [`Erase ${counted(gone.length, "conversation")} for good`]);
  find("p", "evictable").hidden = !mayBeEvicted;
}

/** @type {(list: Element, shown: Conversation[], build: typeof item) => void} */
function drawList(list, shown, build) {
  const facts = shown.map((each) => [each.id, each.title, replyInProgress(each), hits?.get(each)]);
  redraw(list, [current.id, facts], () => shown.map(build));
}

/** @param {Conversation} conversation */
function item(conversation) {
  const options = button("⋯", () => showOptions(conversation), {
    ariaLabel: `Options for ${conversation.title}`,
    dataset: { focus: `options:${conversation.id}` },
  });
  return element("li", {}, opener(conversation), options);
}

/** @param {Conversation} conversation */
function deletedItem(conversation) {
  const restorer = button("Restore", () => conversation.set("deleted", undefined), {
    ariaLabel: `Restore ${conversation.title}`,
    dataset: { focus: `open:${conversation.id}` },
  });
  return element("li", {}, opener(conversation), restorer);
}

/** @param {Conversation} conversation */
function opener(conversation) {
  const hit = hits?.get(conversation) ?? {};
  const { entry, excerpt } = hit;
  const detail = excerpt ?? (replyInProgress(conversation) && "Writing…");
  async function show() {
    await openInChat(conversation);
    if (!entry) return;
    reveal(conversation, entry);
    seek(hit);
    changed();
  }
  return button(box("", box("", conversation.title), detail && box("faint", detail)), show, {
    className: "opener",
    ariaLabel: conversation.title,
    ariaCurrent: conversation === current ? "true" : null,
    dataset: { focus: `open:${conversation.id}` },
  });
}

query.oninput = async () => {
  searching.abort();
  const [{ signal }, words] = [(searching = new AbortController()), query.value.trim()];
  const found = words ? await search(listed(), words, signal) : undefined;
  if (!signal.aborted) hits = found;
  changed();
};
find("button", "new").onclick = once(() => openInChat());
find("button", "import").onclick = once(() => importer.click());
onFilesChosen(importer, (files) => {
  tryEach(files, (file) => imported(file).then(openInChat));
});
find("button", "erase").onclick = once(() => {
  const gone = deleted();
  const question = [
    `Erase ${counted(gone.length, "deleted conversation")} from this browser?`,
    ...gone.slice(0, MAX_NAMED).map(({ title }) => `• ${title}`),
    gone.length > MAX_NAMED && `• and ${gone.length - MAX_NAMED} more`,
    "Every branch and attachment goes too, and this cannot be undone.",
    "Other conversations stay as they are, with the messages that were deleted in them.",
  ];
  if (!confirm(question.filter(Boolean).join("\n"))) return;
  gone.forEach(erase);
  announce();
});
