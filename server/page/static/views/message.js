// Draws one message, with the row of things that can be done to it.

import { goOnFrom } from "../state/replies.js";
import { reveal } from "../state/tree.js";
import { hasWholeCalls, isEmpty } from "../state/wire.js";
import { resultsForm } from "./calls.js";
import { copyButton } from "./code.js";
import { box, button, element, redraw } from "./dom.js";
import { drawQuestion, isBeingEdited } from "./question.js";
import { ReplyView } from "./reply.js";

/** @import {Conversation} from "../state/conversation.js" */
/** @import {Step} from "../state/tree.js" */
/** @import {Entry, Message} from "../state/types.js" */
/** @import {Child} from "./dom.js" */

export class MessageView {
  #body = box("body");
  #footer = element("footer");
  node = element("article", {}, this.#body, this.#footer);

  /**
   * @param {Conversation} conversation
   * @param {Entry} entry
   */
  constructor(conversation, entry) {
    this.conversation = conversation;
    this.reply = entry.message.role === "assistant" ? new ReplyView() : undefined;
    this.node.className = this.reply ? "assistant" : "user";
    this.node.dataset.id = entry.id;
    this.#body.append(...(this.reply?.nodes ?? []));
  }

  /**
   * @param {Step} step
   * @param {boolean} isUnpaired True if it has a call with no result, or is a result with no call.
   * @param {boolean} isGrowing
   */
  draw(step, isUnpaired, isGrowing) {
    const [{ conversation }, { entry, branches }] = [this, step];
    const { id, message } = entry;
    const isDeleted = Boolean(conversation.get(`deleted:${id}`));
    if (this.#body.hidden !== isDeleted) this.#body.hidden = isDeleted;
    if (this.reply) this.reply.draw(entry, isGrowing);
    else drawQuestion(this.#body, conversation, entry, isUnpaired);

    const progress = isGrowing && progressOf(message);
    const takesResults = isUnpaired && !isGrowing && hasWholeCalls(message);
    const [isEdited, endsLeftOut] = [
      isBeingEdited(conversation, entry),
      conversation.get(`leftOut:${id}`),
    ];
    const canResume = Boolean(conversation.get(`cancelled:${id}`));
    const facts = [progress, takesResults, isDeleted, isEdited, canResume, endsLeftOut, entry.note];
    redraw(this.#footer, [facts, branches.map((each) => each.id)], () => [
      takesResults && resultsForm(conversation, entry),
      box(
        "row",
        branches.length > 1 && arrows(conversation, step),
        ...(progress ? [progress] : isEdited ? [] : actions(conversation, entry)),
      ),
      endsLeftOut && divider(conversation, entry),
    ]);
  }
}

/** @param {Message} message */
function progressOf(message) {
  if (isEmpty(message)) return "Waiting for the model…";
  return message.content || message.tool_calls ? "Writing…" : "Thinking…";
}

/** @type {(conversation: Conversation, entry: Entry) => Child[]} */
function actions(conversation, { id, parent, message, note }) {
  const [deleted, draft] = /** @type {const} */ ([`deleted:${id}`, `draft:${id}`]);
  /** @type {(label: string, value: true | undefined) => HTMLElement} */
  const deleter = (label, value) =>
    button(label, () => conversation.set(deleted, value), { dataset: { focus: deleted } });
  if (conversation.get(deleted)) return ["This message was deleted.", deleter("Undo", undefined)];
  const edit = () => conversation.set(draft, message.content);
  const cancelled = conversation.get(`cancelled:${id}`);
  function resume() {
    conversation.set(draft, conversation.get(`cancelled:${id}`));
    conversation.set(`cancelled:${id}`, undefined);
  }
  const retry = () => goOnFrom(conversation, parent);
  return [
    copyButton(() => message.content),
    message.role === "user" && button("Edit", edit, { dataset: { focus: draft } }),
    cancelled && button("Resume edit", resume, { dataset: { focus: draft } }),
    message.role === "assistant" && button("Retry", retry, { className: "asks" }),
    deleter("Delete", true),
    note && element("span", { className: "note" }, note),
  ];
}

/** @type {(conversation: Conversation, step: Step) => HTMLElement} */
function arrows(conversation, { entry, branches }) {
  const at = branches.indexOf(entry);
  /** @type {(sign: string, label: string, target?: Entry) => HTMLElement} */
  const arrow = (sign, label, target) =>
    element(
      "button",
      {
        ariaLabel: label,
        ariaDisabled: `${!target}`, // With `disabled`, the last arrow would drop the focus.
        dataset: { focus: `${label}:${entry.parent}` },
        onclick: () => target && reveal(conversation, target.id),
      },
      sign,
    );
  const previous = arrow("‹", "Previous branch", branches[at - 1]);
  const next = arrow("›", "Next branch", branches[at + 1]);
  return box("branches", previous, `${at + 1}/${branches.length}`, next);
}

/** @type {(conversation: Conversation, entry: Entry) => HTMLElement} */
function divider(conversation, { id }) {
  const undo = button("Put them back", () => conversation.set(`leftOut:${id}`, undefined));
  return box("row divider", "The model no longer sees the messages above.", undo);
}
