// Finds the way through a conversation's branches.

import { tick } from "./clock.js";
import { isEmpty } from "./wire.js";
import { replyInProgress } from "./writing.js";

/** @import {Conversation} from "./conversation.js" */
/** @import {Content, Entry} from "./types.js" */
/** @typedef {{entry: Entry, branches: Entry[]}} Step An entry, among all of its parent's. */

/**
 * Follows, at each fork, the branch that was last added or chosen. A reply that ended with nothing
 * in it is no branch, so whatever it was to replace is shown again.
 * @type {(conversation: Conversation) => Step[]}
 */
export function shownPath(conversation) {
  if (!conversation.isLoaded) return [];
  const children = Map.groupBy(conversation.entries.values(), ({ parent }) => parent);
  /** @param {Entry} entry */
  const counts = ({ id, message }) =>
    message.role !== "assistant" ||
    !isEmpty(message) ||
    children.has(id) ||
    id === replyInProgress(conversation);
  /** @param {Entry} entry */
  const shown = ({ id, created }) => conversation.get(`shown:${id}`) ?? created;
  const path = [];
  for (let parent = ""; ;) {
    const branches = children.get(parent)?.filter(counts) ?? [];
    if (!branches.length) return path;
    branches.sort((one, other) => one.created - other.created);
    const entry = branches.reduce((best, each) => (shown(each) > shown(best) ? each : best));
    path.push({ entry, branches });
    parent = entry.id;
  }
}

/** @type {(conversation: Conversation) => string} The parent of the next message. */
export const lastShown = (conversation) => shownPath(conversation).at(-1)?.entry.id ?? "";

/** @type {(conversation: Conversation, id: string) => Entry[]} */
function pathTo({ entries }, id) {
  const path = [];
  for (let entry = entries.get(id); entry; entry = entries.get(entry.parent)) path.push(entry);
  return path.reverse();
}

/**
 * Chooses the branches that lead to an entry.
 * @type {(conversation: Conversation, id: string) => void}
 */
export function reveal(conversation, id) {
  const forks = Map.groupBy(conversation.entries.values(), ({ parent }) => parent);
  for (const entry of pathTo(conversation, id)) {
    if (forks.get(entry.parent)?.length !== 1) conversation.set(`shown:${entry.id}`, tick());
  }
}

/**
 * Returns the entries up to one, without the messages and attachments that have been deleted.
 * @type {(conversation: Conversation, id: string) => Entry[]}
 */
export const keptUpTo = (conversation, id) => kept(conversation, pathTo(conversation, id));

/**
 * Returns those of `keptUpTo` that have not been left out to make room.
 * @type {(conversation: Conversation, id: string) => Entry[]}
 */
export function seenUpTo(conversation, id) {
  const path = pathTo(conversation, id);
  const last = path.findLastIndex((entry) => conversation.get(`leftOut:${entry.id}`));
  return kept(conversation, path.slice(last + 1));
}

/** @type {(conversation: Conversation, entry: Entry) => NonNullable<Content["attachments"]>} */
export const keptAttachments = (conversation, { id, attachments = [] }) =>
  attachments.filter((_, at) => !conversation.get(`deleted:${id}:${at}`));

/** @type {(conversation: Conversation, entries: Entry[]) => Entry[]} */
const kept = (conversation, entries) =>
  entries
    .filter(({ id }) => !conversation.get(`deleted:${id}`))
    .map((entry) => ({ ...entry, attachments: keptAttachments(conversation, entry) }));
