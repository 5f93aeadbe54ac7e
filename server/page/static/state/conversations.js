// All conversations, kept in step with the other tabs, and the one that this tab has open.

import { changed } from "./changes.js";
import { Conversation } from "./conversation.js";
import { eraseStored, openDatabase, storedFields } from "./database.js";
import { askToPersist } from "./persistence.js";
import { hear, tell } from "./tabs.js";

const OPEN = "glmtool-open-conversation";
/** @type {Map<string, Conversation>} */
const known = new Map();

export let current = conversationOf(sessionStorage.getItem(OPEN) ?? undefined);

export async function loadConversations() {
  await openDatabase();
  for (const field of await storedFields()) conversationOf(field.conversation).receive(field);
  if (listed().length) askToPersist();
  await open(current);
}

/** Returns those that hold anything, the latest first. */
export const listed = () =>
  [...known.values()].filter(({ title }) => title).sort((a, b) => b.changed - a.changed);

/** @param {string} [id] With none, it is a new conversation. */
export function conversationOf(id) {
  const conversation = (id && known.get(id)) || new Conversation(id);
  conversation.isLoaded ||= !id;
  known.set(conversation.id, conversation);
  return conversation;
}

export async function open(conversation = conversationOf()) {
  current = conversation;
  sessionStorage.setItem(OPEN, conversation.id);
  changed();
  await conversation.load();
}

/**
 * This is the only thing that the page cannot undo.
 * @param {Conversation} conversation
 */
export function erase({ id }) {
  eraseStored(id);
  tell("erased", id);
  forget(id);
}

/** @param {string} id */
function forget(id) {
  conversationOf(id).isErased = true;
  known.delete(id);
  if (current.id === id) open();
  changed();
}

hear("stored", (record) => conversationOf(record.conversation).receive(record));
hear("erased", forget);
