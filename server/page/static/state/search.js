// Finds words in the titles, drafts and messages of all conversations, in every branch.

import { storedEntries } from "./database.js";
import { keptAttachments } from "./tree.js";
import { argumentsOf } from "./wire.js";

/** @import {Conversation} from "./conversation.js" */
/** @import {Attachment, Call} from "./types.js" */
/**
 * It is empty if the title matches.
 * @typedef {{entry?: string, excerpt?: string, isInThought?: boolean}} Hit
 */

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
    const hit = pattern.test(conversation.title) ? {} : await firstHit(conversation, pattern);
    if (hit) hits.set(conversation, hit);
  }
  return hits;
}

/** @type {(conversation: Conversation, pattern: RegExp) => Promise<Hit | undefined>} */
async function firstHit(conversation, pattern) {
  const entries = (await storedEntries(conversation.id))
    .filter(({ id }) => !conversation.get(`deleted:${id}`))
    .sort((one, other) => one.created - other.created);
  for (const entry of entries) {
    const { content, reasoning_content: thought, tool_calls: calls = [] } = entry.message;
    const files = keptAttachments(conversation, entry).flatMap(textsOfFile);
    const shown = excerptOf([content, ...files, ...calls.flatMap(textsOfCall)], pattern);
    const excerpt = shown ?? excerptOf([thought], pattern);
    if (excerpt) return { entry: entry.id, excerpt, isInThought: !shown };
  }
  const unsent = [conversation.get("draft"), ...conversation.attachments.flatMap(textsOfFile)];
  const excerpt = excerptOf([...unsent, conversation.get("system")], pattern);
  return excerpt ? { excerpt } : undefined;
}

/** @param {Attachment} attachment */
const textsOfFile = ({ name, text }) => [name, text];

/** @param {Call} call Its values are read as they are shown, without JSON's escapes. */
function textsOfCall(call) {
  const values = Object.values(argumentsOf(call) ?? {}).filter((each) => typeof each === "string");
  return [call.function.name, ...values, call.function.arguments];
}

/** @type {(texts: (string | undefined)[], pattern: RegExp) => string | undefined} */
function excerptOf(texts, pattern) {
  const text = texts.join("\n");
  const at = text.search(pattern);
  if (at < 0) return undefined;
  const start = Math.max(0, at - BEFORE);
  return (start ? "…" : "") + text.slice(start, at + AFTER).trim();
}
