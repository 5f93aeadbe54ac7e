// Asks the model for a reply, and writes it into its conversation, whichever one is on the screen.

import { asServerError, streamReply } from "./api.js";
import { recordFault } from "./faults.js";
import { finalNote, note } from "./notes.js";
import { requestFor } from "./request.js";
import { modelNameOf } from "./server.js";
import { replyInProgress, whileWriting } from "./writing.js";

/** @import {Conversation} from "./conversation.js" */
/** @import {Content, Delta, Entry, Message} from "./types.js" */

const SAVE_EVERY_MS = 100;

/**
 * Adds some messages after an entry, and then a reply. What followed that entry stays, as a branch.
 * @param {Conversation} conversation
 * @param {string} parent
 * @param {Content[]} contents
 */
export function goOnFrom(conversation, parent, ...contents) {
  if (replyInProgress(conversation)) return;
  const model = modelNameOf(conversation);
  conversation.set("model", model);
  conversation.set("deleted", undefined);
  for (const content of contents) parent = conversation.add(parent, content).id;
  const message = { role: "assistant", content: "" };
  // This is the note that stays if the tab dies.
  const reply = conversation.add(parent, { message, note: note(model, "Not finished.") });
  whileWriting(conversation, reply.id, (signal) => write(conversation, reply, signal));
}

/** @type {(conversation: Conversation, reply: Entry, signal: AbortSignal) => Promise<void>} */
async function write(conversation, reply, signal) {
  let [timer, isFinished] = [0, false];
  const save = () => {
    clearTimeout(timer);
    timer = 0;
    conversation.save(reply);
  };
  const model = modelNameOf(conversation);
  addEventListener("pagehide", save);
  try {
    for await (const chunk of streamReply(await requestFor(conversation, reply.parent), signal)) {
      const [{ delta, finish_reason: reason }] = chunk.choices;
      extend(reply.message, delta);
      if (reason) [reply.note, isFinished] = [finalNote(chunk), true];
      timer ||= setTimeout(save, SAVE_EVERY_MS);
    }
  } catch (error) {
    if (isFinished) return;
    if (signal.aborted) reply.note = note(model, "Stopped.");
    else recordFault(conversation, reply.parent, asServerError(error));
  } finally {
    removeEventListener("pagehide", save);
    save();
  }
}

/** @type {(message: Message, delta: Delta) => void} */
function extend(message, { content, reasoning_content: thought, tool_calls: parts = [] }) {
  message.content += content ?? "";
  if (thought) message.reasoning_content = (message.reasoning_content ?? "") + thought;
  for (const { index, ...call } of parts) {
    const calls = (message.tool_calls ??= []);
    if (calls[index]) calls[index].function.arguments += call.function.arguments;
    else calls[index] = call;
  }
}
