// Writes and reads the files of the terminal's `chat --save`, whose format cli/saved.py defines.

import { conversationOf } from "./conversations.js";
import { readText } from "./files.js";
import { offeredModels } from "./server.js";
import { keptUpTo, lastShown } from "./tree.js";
import { fromWire, historyOf, toolsIn } from "./wire.js";

/** @import {Conversation} from "./conversation.js" */
/** @import {Call, Part, WireMessage} from "./types.js" */

const [FORMAT, VERSION] = ["glmtool-conversation", 1];
const MAX_MB = 400;

/**
 * The format is a list, so the file has the branch that is shown.
 * @type {(conversation: Conversation) => Promise<File>}
 */
export async function exported(conversation) {
  await conversation.load();
  const entries = keptUpTo(conversation, lastShown(conversation));
  const saved = {
    format: FORMAT,
    version: VERSION,
    model: conversation.get("model") || null,
    messages: historyOf(entries, conversation.get("system")),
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
  const { model, messages, tools } = parse(await readText(file, MAX_MB), file.name);
  const contents = messages.map((message, at) => {
    try {
      return fromWire(checked(message));
    } catch {
      throw new Error(`In ${file.name}, messages[${at}] is not a message of text and images.`);
    }
  });
  const conversation = conversationOf();
  if (contents[0]?.message.role === "system") {
    conversation.set("system", contents.shift()?.message.content);
  }
  if (tools?.length) conversation.set("tools", JSON.stringify(tools, null, 2));
  if (offeredModels().some(({ name }) => name === model)) conversation.set("model", model);
  let parent = "";
  for (const content of contents) parent = conversation.add(parent, content).id;
  return conversation;
}

/**
 * @param {string | undefined} text
 * @param {string} name
 * @returns {{model?: string, messages: any[], tools?: object[]}}
 */
function parse(text, name) {
  let saved;
  try {
    saved = JSON.parse(text ?? "");
  } catch {
    throw new Error(`${name} is not a saved conversation: it is not JSON.`);
  }
  if (saved?.format !== FORMAT) throw new Error(`${name} is not a saved conversation.`);
  if (saved.version !== VERSION) {
    throw new Error(`${name} has version ${saved.version}, and this glmtool reads ${VERSION}.`);
  }
  if (!saved.messages?.length || ![saved.messages, saved.tools ?? []].every(Array.isArray)) {
    throw new Error(`${name} needs a list of messages, and its tools must be a list.`);
  }
  return saved;
}

/**
 * The terminal keeps a history as it was given, in any of the spellings that the server takes.
 * @type {(message: any) => WireMessage}
 */
function checked({ role, content, reasoning_content, thinking, reasoning, tool_calls, ...rest }) {
  const parts = Array.isArray(content) ? content : [content ?? ""];
  const thought = reasoning_content || thinking || reasoning;
  return {
    ...rest,
    role: { developer: "system", function: "tool" }[text(role)] ?? role,
    content: parts.map(checkedPart),
    ...(thought && { reasoning_content: text(thought) }),
    ...(tool_calls?.length && { tool_calls: tool_calls.map(checkedCall) }),
  };
}

/** @type {(part: any) => Part} */
function checkedPart(part) {
  if (part.type !== "image_url") return { type: "text", text: text(part.text ?? part) };
  const url = text(part.image_url.url ?? part.image_url);
  if (!url.startsWith("data:")) throw new TypeError();
  return { type: "image_url", image_url: { url } };
}

/** @type {(call: any) => Call} */
function checkedCall(call) {
  const { name, arguments: given } = call.function ?? call;
  const json = typeof given === "string" ? given.trim() || "{}" : JSON.stringify(given ?? {});
  return { id: call.id, type: "function", function: { name: text(name), arguments: json } };
}

/** @type {(value: unknown) => string} */
function text(value) {
  if (typeof value !== "string") throw new TypeError();
  return value;
}
