// Draws the body of a message that no model wrote, and the form that edits a user's.

import { goOnFrom } from "../state/replies.js";
import { keptAttachments } from "../state/tree.js";
import { attachmentNode } from "./attachments.js";
import { box, button, element, redraw } from "./dom.js";

/** @import {Conversation} from "../state/conversation.js" */
/** @import {Entry} from "../state/types.js" */

/** @type {(conversation: Conversation, entry: Entry) => boolean} */
export const isBeingEdited = (conversation, { id }) =>
  conversation.get(`draft:${id}`) !== undefined;

/**
 * @param {HTMLElement} node
 * @param {Conversation} conversation
 * @param {Entry} entry
 * @param {boolean} isStray True for a result that answers no call.
 */
export function drawQuestion(node, conversation, entry, isStray) {
  const { id, message, attachments = [] } = entry;
  const isEdited = isBeingEdited(conversation, entry);
  const removed = attachments.map((_, at) => conversation.get(`deleted:${id}:${at}`));
  const result = `A tool's result${isStray ? " with no call, sent as your own text" : ""}`;
  const label = message.role === "tool" ? result : `A message from “${message.role}”`;
  const attached = () =>
    attachments.map((each, at) => attachmentNode(conversation, each, `deleted:${id}:${at}`));
  redraw(node, [isEdited, removed, label], () => [
    message.role !== "user" && box("faint", label),
    attachments.length > 0 && box("attachments", ...attached()),
    isEdited ? editor(conversation, entry) : box("plain", message.content),
  ]);
}

/** @type {(conversation: Conversation, entry: Entry) => HTMLElement} */
function editor(conversation, entry) {
  const field = /** @type {const} */ (`draft:${entry.id}`);
  const close = () => conversation.set(field, undefined);
  function cancel() {
    const typed = conversation.get(field);
    const isNew = typed?.trim() && typed !== entry.message.content;
    if (isNew) conversation.set(`cancelled:${entry.id}`, typed);
    close();
  }
  function send() {
    const message = { role: "user", content: conversation.get(field) ?? "" };
    const attachments = keptAttachments(conversation, entry);
    if (!message.content.trim() && !attachments.length) return;
    goOnFrom(conversation, entry.parent, { message, attachments });
    close();
  }
  return box(
    "row",
    element("textarea", { ariaLabel: "Edited message", dataset: { field, focus: field } }),
    button("Send again", send, { className: "asks primary" }),
    button("Cancel", cancel, { dataset: { focus: field } }),
  );
}
