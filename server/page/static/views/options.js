// The dialog that renames, exports or deletes a conversation.

import { current, open } from "../state/conversations.js";
import { exportCounts, exported } from "../state/transfer.js";
import { stopReply } from "../state/writing.js";
import { announce, tryEach } from "./alerts.js";
import { once } from "./clicks.js";
import { element, find } from "./dom.js";
import { openInChat } from "./navigation.js";
import { counted } from "./numbers.js";

/** @import {Conversation} from "../state/conversation.js" */

const DOWNLOAD_MS = 60_000;
const [dialog, name] = [find("dialog", "options"), find("input", "name")];

/** @param {Conversation} conversation */
export async function showOptions(conversation) {
  await conversation.load();
  /** @type {(act: () => void) => (event: MouseEvent) => void} */
  const closing = (act) => once(() => (dialog.close(), act()));
  name.value = conversation.title;
  name.oninput = () => name.value.trim() && conversation.set("title", name.value.trim());
  const { kept, left } = exportCounts(conversation);
  find("button", "export").disabled = !kept;
  find("p", "export-note").textContent = exportNote(kept, left);
  find("button", "export").onclick = closing(() => tryEach([conversation], download));
  find("button", "delete").onclick = closing(() => remove(conversation));
  dialog.showModal();
}

/** @type {(kept: number, left: number) => string} */
function exportNote(kept, left) {
  if (!kept) return `${left ? "The branch that is shown" : "It"} has no messages to export.`;
  if (!left) return "";
  const others = `${counted(left, "message")} on other branches`;
  return `Export saves the branch that is shown, and leaves out ${others}. ‹ › show those.`;
}

/** @param {Conversation} conversation */
async function download(conversation) {
  const file = await exported(conversation);
  const href = URL.createObjectURL(file);
  element("a", { href, download: file.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
}

/** @param {Conversation} conversation */
function remove(conversation) {
  const wasOpen = conversation === current;
  stopReply(conversation);
  conversation.set("deleted", true);
  if (wasOpen) open();
  announce({
    text: `“${conversation.title}” was deleted.`,
    label: "Undo",
    act() {
      conversation.set("deleted", undefined);
      announce();
      if (wasOpen) openInChat(conversation);
    },
  });
}
