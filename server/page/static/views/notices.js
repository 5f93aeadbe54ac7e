// The lines above the box for a message: what is in this conversation's way, and the remedy.

import { current } from "../state/conversations.js";
import { faultOf } from "../state/faults.js";
import { goOnFrom } from "../state/replies.js";
import { isBlind } from "../state/request.js";
import { lackOfModel, modelNameOf, offeredModels, server } from "../state/server.js";
import { seenUpTo, shownPath } from "../state/tree.js";
import { replyInProgress } from "../state/writing.js";
import { lineNode } from "./alerts.js";
import { find, redraw } from "./dom.js";

/** @import {Fault} from "../state/faults.js" */
/** @import {Line} from "./alerts.js" */

const TOO_MUCH = ["context_length_exceeded", "request_too_large"];

/** Says why the draft cannot be sent, if it cannot. */
export function obstacle() {
  if (!isBlind(current) || !current.attachments.some(({ url }) => url)) {
    return lackOfModel(current);
  }
  return `${modelNameOf(current)} cannot see images. Remove them, or choose a model that can.`;
}

export function drawNotices() {
  const last = shownPath(current).at(-1)?.entry;
  const [fault, blocked] = [faultOf(current), obstacle()];
  const isWelcoming = !last && !offeredModels().length;
  const isUnanswered = last && last.message.role !== "assistant" && !replyInProgress(current);
  const hasImages = () =>
    seenUpTo(current, last?.id ?? "").some(({ attachments }) =>
      attachments?.some(({ url }) => url),
    );
  /** @type {Line[]} */
  const lines = [];
  if (current.get("deleted")) {
    const act = () => current.set("deleted", undefined);
    lines.push({ text: "This conversation has been deleted.", label: "Restore", act });
  }
  if (isBlind(current) && hasImages()) {
    lines.push({ text: `${modelNameOf(current)} cannot see images, so it gets only the text.` });
  }
  if (blocked) {
    if (!isWelcoming) lines.push({ text: blocked, isFault: true });
  } else if (fault) {
    lines.push({ ...remedyFor(fault), isFault: true });
  } else if (isUnanswered && !server.error) {
    const act = () => goOnFrom(current, last.id);
    lines.push({ text: "The last message has no reply.", label: "Get a reply", act });
  }
  redraw(find("div", "notices"), [current.id, last?.id, fault?.time, lines], () =>
    lines.map((line) => lineNode(line)),
  );
}

/** @type {(fault: Fault) => Line} */
function remedyFor({ error, parent }) {
  const tryAgain = () => goOnFrom(current, parent);
  if (!TOO_MUCH.includes(error.code ?? "")) {
    return { text: error.message, label: "Try again", act: tryAgain };
  }
  const name = modelNameOf(current);
  const questions = seenUpTo(current, parent).filter(({ message }) => message.role === "user");
  // Half of them, as in the terminal, so that the cache is seldom lost.
  const count = Math.floor(questions.length / 2);
  if (!count) {
    const text = `This turn alone is too long for ${name}. Edit it, or raise the server's -c.`;
    return { text, label: "Try again", act: tryAgain };
  }
  return {
    text: `This conversation is too long for ${name}. Turns that are left out stay on this page.`,
    label: `Leave out the oldest ${count > 1 ? `${count} turns` : "turn"}`,
    act() {
      current.set(`leftOut:${questions[count].parent}`, true);
      tryAgain();
    },
  };
}
