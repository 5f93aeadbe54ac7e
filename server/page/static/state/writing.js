// Knows which replies are being written, in this tab or another. None of it is stored, so a tab
// that dies leaves no reply waiting for ever.

import { changed } from "./changes.js";
import { newId } from "./clock.js";
import { hear, tell } from "./tabs.js";

/** @import {Conversation} from "./conversation.js" */

const ROLL_CALL_MS = 4000;
const tab = newId();
/** @type {Map<string, {reply: string, controller: AbortController}>} By conversation. */
const own = new Map();
/** @type {Map<string, {replies: Map<string, string>, isPresent: boolean}>} By tab. */
const others = new Map();

/** @type {(conversation: Conversation) => string | undefined} Returns the reply's id. */
export const replyInProgress = ({ id }) =>
  own.get(id)?.reply ?? [...others.values()].map(({ replies }) => replies.get(id)).find(Boolean);

/**
 * Makes a reply known for as long as `write` runs. Its signal says when to stop.
 * @param {Conversation} conversation
 * @param {string} reply
 * @param {(signal: AbortSignal) => Promise<void>} write
 */
export async function whileWriting({ id }, reply, write) {
  const controller = new AbortController();
  own.set(id, { reply, controller });
  announce();
  try {
    await write(controller.signal);
  } finally {
    own.delete(id);
    announce();
    changed();
  }
}

/** @param {Conversation} conversation */
export function stopReply({ id }) {
  own.get(id)?.controller.abort();
  tell("stop", id);
}

function announce() {
  tell("writing", { tab, replies: [...own].map(([id, { reply }]) => [id, reply]) });
}

/** A hidden tab's timers are slowed, but it answers at once. So the one that waits asks. */
function callTheRoll() {
  for (const [id, other] of others) {
    if (!other.isPresent) others.delete(id);
    other.isPresent = false;
    changed();
  }
  if (others.size) tell("rollCall", null);
}

hear("stop", (id) => own.get(id)?.controller.abort());
hear("rollCall", announce);
hear("writing", ({ tab, replies }) => {
  if (replies.length) others.set(tab, { replies: new Map(replies), isPresent: true });
  else others.delete(tab);
  changed();
});
addEventListener("pagehide", () => tell("writing", { tab, replies: [] }));
setInterval(callTheRoll, ROLL_CALL_MS);
tell("rollCall", null);
