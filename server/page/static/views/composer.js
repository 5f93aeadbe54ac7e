// The box for the next message, with its attachments and the button that sends or stops.

import { newId } from "../state/clock.js";
import { current } from "../state/conversations.js";
import { readAttachment } from "../state/files.js";
import { goOnFrom } from "../state/replies.js";
import { lastShown } from "../state/tree.js";
import { replyInProgress, stopReply } from "../state/writing.js";
import { announce, tryEach } from "./alerts.js";
import { attachmentNode } from "./attachments.js";
import { once } from "./clicks.js";
import { find, isComposing, onFilesChosen, redraw } from "./dom.js";
import { focusView } from "./focus.js";
import { morph } from "./morph.js";
import { obstacle } from "./notices.js";
import { followTheEnd } from "./scrolling.js";

const [question, sender] = [find("textarea", "question"), find("button", "send")];
const chooser = find("input", "files");
/** Files that are still being read. A message waits for them. */
let reading = Promise.resolve();

export function drawComposer() {
  const [attachments, isWriting] = [current.allAttachments, Boolean(replyInProgress(current))];
  question.disabled = false;
  morph(sender, [isWriting ? "Stop" : "Send"]);
  sender.ariaDisabled = `${!isWriting && Boolean(obstacle())}`;
  const facts = attachments.map(([key]) => [key, current.get(`deleted:${key}`)]);
  redraw(find("div", "attachments"), facts, () =>
    attachments.map(([key, each]) => attachmentNode(current, each, `deleted:${key}`)),
  );
}

async function send() {
  const conversation = current;
  await Promise.all([reading, conversation.load()]);
  if (conversation !== current || replyInProgress(current) || obstacle()) return;
  const [content, attachments] = [current.get("draft") ?? "", current.attachments];
  if (!content.trim() && !attachments.length) return;
  goOnFrom(current, lastShown(current), { message: { role: "user", content }, attachments });
  current.set("draft", undefined);
  for (const [key] of current.allAttachments) {
    current.set(key, undefined);
    current.set(`deleted:${key}`, undefined);
  }
  announce();
  followTheEnd();
}

/** @param {File[]} files */
function attach(files) {
  const conversation = current;
  /** @param {File} file */
  const add = async (file) => conversation.set(`attachment:${newId()}`, await readAttachment(file));
  reading = reading.then(() => tryEach(files, add));
}

sender.onclick = once(() => {
  if (replyInProgress(current)) stopReply(current);
  else send();
  focusView();
});
sender.onmousedown = (event) => event.preventDefault(); // The focus stays in the box.
question.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || isComposing(event)) return;
  event.preventDefault();
  send();
};
addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || isComposing(event) || !question.checkVisibility()) return;
  if (!document.querySelector("dialog[open]")) stopReply(current);
});
find("button", "attach").onclick = once(() => chooser.click());
onFilesChosen(chooser, attach);
question.onpaste = (event) => {
  const { files = [], types = [] } = event.clipboardData ?? {};
  // Cells of a spreadsheet come as text, and as a picture of that text.
  if (!files.length || (types.includes("text/html") && types.includes("text/plain"))) return;
  event.preventDefault();
  attach([...files]);
};
addEventListener("dragover", (event) => {
  if (event.dataTransfer?.types.includes("Files")) event.preventDefault();
});
addEventListener("drop", (event) => {
  if (!event.dataTransfer?.files.length) return;
  event.preventDefault(); // Or the browser would leave the page for the file.
  attach([...event.dataTransfer.files]);
  location.hash = "#chat";
});
