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

/** @type {(node: HTMLElement, conversation: Conversation, entry: Entry) => void} */
export function drawQuestion(node, conversation, entry) {
  const { id, message, attachments = [] } = entry;
  const isEdited = isBeingEdited(conversation, entry);
  const removed = attachments.map((_, at) => conversation.get(`deleted:${id}:${at}`));
  const label = message.role === "tool" ? "A tool's result" : `A message from “${message.role}”`;

  /** @type {(at: number) => HTMLElement} */
  function attached(at) {
    const key = /** @type {const} */ (`deleted:${id}:${at}`);
    if (!removed[at])
      return attachmentNode(attachments[at], () => conversation.set(key, true), key);
    const undo = button("Undo", () => conversation.set(key, undefined), {
      dataset: { focus: key },
    });
    return box("row", `${attachments[at].name} was removed.`, undo);
  }

  redraw(node, [isEdited, removed], () => [
    message.role !== "user" && box("faint", label),
    attachments.length > 0 && box("attachments", ...attachments.map((_, at) => attached(at))),
    isEdited ? editor(conversation, entry) : box("plain", message.content),
  ]);
}

/** @type {(conversation: Conversation, entry: Entry) => HTMLElement} */
function editor(conversation, entry) {
  const field = /** @type {const} */ (`draft:${entry.id}`);
  const close = () => conversation.set(field, undefined);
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
    button("Cancel", close, { dataset: { focus: field } }),
  );
}
