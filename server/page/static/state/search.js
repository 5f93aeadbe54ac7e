// Finds words in the titles and messages of all conversations, in every branch.

import { storedEntries } from "./database.js";

/** @import {Conversation} from "./conversation.js" */
/** @import {Entry} from "./types.js" */
/** @typedef {{entry?: string, excerpt?: string}} Hit It is empty if the title matches. */

const [BEFORE, AFTER] = [12, 80];

/**
 * Letter case does not count. Conversations are read one at a time, since they hold images.
 * @param {Conversation[]} conversations
 * @param {string} words
 * @param {AbortSignal} signal
 */
export async function search(conversations, words, signal) {
  const pattern = new RegExp(words.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "iu");
  /** @type {Map<Conversation, Hit>} */
  const hits = new Map();
  for (const conversation of conversations) {
    if (signal.aborted) break;
    const hit = pattern.test(conversation.title)
      ? {}
      : (await storedEntries(conversation.id))
          .filter(({ id }) => !conversation.get(`deleted:${id}`))
          .sort((one, other) => one.created - other.created)
          .map((entry) => hitIn(entry, pattern))
          .find(Boolean);
    if (hit) hits.set(conversation, hit);
  }
  return hits;
}

/** @type {(entry: Entry, pattern: RegExp) => Hit | undefined} */
function hitIn({ id, message, attachments = [] }, pattern) {
  const files = attachments.flatMap(({ name, text }) => [name, text]);
  const text = [message.content, ...files].join("\n");
  const at = text.search(pattern);
  if (at < 0) return undefined;
  const start = Math.max(0, at - BEFORE);
  return { entry: id, excerpt: (start ? "…" : "") + text.slice(start, at + AFTER).trim() };
}
