// Exports and imports conversations, as files that the terminal's chat also reads and writes.

import { getJson } from "./api.js";
import { conversationOf } from "./conversations.js";
import { FORMAT, readSaved, VERSION } from "./saved.js";
import { toolsIn } from "./settings.js";
import { keptUpTo, lastShown, shownPath } from "./tree.js";
import { historyOf, isBlank } from "./wire.js";

/** @import {Conversation} from "./conversation.js" */

const PATIENCE_MS = 5000;

/** @param {Conversation} conversation The format is a list, so this is the branch that is shown. */
const exportedEntries = (conversation) => keptUpTo(conversation, lastShown(conversation));

/** @param {Conversation} conversation Counts the messages that an export has and leaves out. */
export function exportCounts(conversation) {
  const shown = new Set(shownPath(conversation).map(({ entry }) => entry));
  const onOtherBranches = [...conversation.entries.values()].filter(
    (entry) => !shown.has(entry) && !isBlank(entry) && !conversation.get(`deleted:${entry.id}`),
  );
  return { kept: historyOf(exportedEntries(conversation)).length, left: onOtherBranches.length };
}

/** @type {(conversation: Conversation) => Promise<File>} */
export async function exported(conversation) {
  await conversation.load();
  if (!exportCounts(conversation).kept) {
    throw new Error(`“${conversation.title}” has no messages to export.`);
  }
  const saved = {
    format: FORMAT,
    version: VERSION,
    ...(await modelForTerminal(conversation)),
    messages: historyOf(exportedEntries(conversation), conversation.get("system")),
    tools: toolsIn(conversation.get("tools")),
  };
  const name = conversation.title.replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "");
  const text = `${JSON.stringify(saved, null, 2)}\n`;
  return new File([text], `${[...name].slice(0, 50).join("") || "conversation"}.json`);
}

/**
 * Makes a new conversation of a file. If any of the file is wrong, it throws and stores nothing.
 * @type {(file: File) => Promise<Conversation>}
 */
export async function imported(file) {
  const { model, record, contents, tools } = await readSaved(file);
  // A model that this server lacks is kept too, so that no other answers unasked.
  const name = (await namesOf(model, record?.model?.path)).name || model;
  const conversation = conversationOf();
  if (contents[0].message.role === "system") {
    conversation.set("system", contents.shift()?.message.content);
  }
  if (tools.length) conversation.set("tools", JSON.stringify(tools, null, 2));
  let last = "";
  for (const content of contents) last = conversation.add(last, content).id;
  if (name) conversation.set("model", name);
  if (model) conversation.set("origin", { name, last, model, record });
  return conversation;
}

/**
 * The terminal's record, with its adapters and template, holds until the page goes on.
 * @param {Conversation} conversation
 */
async function modelForTerminal(conversation) {
  const [name = "", origin] = [conversation.get("model"), conversation.get("origin")];
  if (origin?.name === name && origin.last === lastShown(conversation)) {
    return { model: origin.model, answered_by: origin.record };
  }
  return { model: (await namesOf(name)).terminal_name || name || null };
}

/**
 * Asks what a model is called here and in the terminal. Files still move if the server is away.
 * @type {(name: string, path?: string) => Promise<{name?: string, terminal_name?: string}>}
 */
const namesOf = (name, path) =>
  getJson("page/model", { name, path }, AbortSignal.timeout(PATIENCE_MS)).catch(() => ({}));
