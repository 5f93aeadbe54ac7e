// Checks a file of the terminal's `chat --save`, whose format cli/saved.py defines.

import { readText } from "./files.js";
import { fromWire } from "./wire.js";

/** @import {Call, Content, Part, WireMessage} from "./types.js" */

export const [FORMAT, VERSION] = ["glmtool-conversation", 1];
const MAX_MB = 400;

/**
 * If any of the file is wrong, it throws an error that says what.
 * @param {File} file
 * @returns {Promise<{model: string, record: any, contents: Content[], tools: object[]}>}
 */
export async function readSaved(file) {
  const { name } = file;
  const { model, answered_by: record, messages, tools } = parse(await readText(file, MAX_MB), name);
  if (!Array.isArray(messages)) throw new Error(`${name} needs a list of messages.`);
  if (!messages.length) throw new Error(`${name} has no messages, so there is nothing to import.`);
  if (!Array.isArray(tools ?? [])) throw new Error(`In ${name}, the tools must be a list.`);
  const contents = messages.map((message, at) => {
    try {
      return fromWire(checked(message ?? {}));
    } catch (error) {
      const { message: cause } = /** @type {Error} */ (error);
      throw new Error(`In ${name}, messages[${at}] cannot be used: ${cause}.`);
    }
  });
  return { model: typeof model === "string" ? model : "", record, contents, tools: tools ?? [] };
}

/** @type {(json: string | undefined, name: string) => any} */
function parse(json, name) {
  const refusal = `${name} is not a saved conversation`;
  if (json === undefined) throw new Error(`${refusal}: it is not text in UTF-8.`);
  if (!json.trim()) throw new Error(`${refusal}: it is empty.`);
  let saved;
  try {
    saved = JSON.parse(json);
  } catch {
    if (!json.includes(`"${FORMAT}"`)) throw new Error(`${refusal}: it is not JSON.`);
    throw new Error(`${name} is damaged or cut short: its JSON is not valid.`);
  }
  if (saved?.format !== FORMAT) {
    throw new Error(`${refusal}: it is JSON, but not from Export or from glmtool chat --save.`);
  }
  const { version } = saved;
  if (version === VERSION) return saved;
  if (!(Number.isInteger(version) && version > VERSION)) {
    throw new Error(`${name} is damaged: its version must be the number ${VERSION}.`);
  }
  throw new Error(
    `${name} has version ${version}, and this glmtool reads ${VERSION}. Upgrade glmtool.`,
  );
}

/**
 * The terminal keeps a history as it was given, in any of the spellings that the server takes.
 * @type {(message: any) => WireMessage}
 */
function checked({ role: given, content, tool_calls, function_call, ...others }) {
  const { reasoning_content, thinking, reasoning, ...rest } = others;
  const role = { developer: "system", function: "tool" }[text(given, "its role")] ?? given;
  const isData = role === "tool" && typeof (content ?? "") !== "string";
  const parts = Array.isArray(content)
    ? content
    : [isData ? JSON.stringify(content) : (content ?? "")];
  const thought = reasoning_content || thinking || reasoning;
  const calls = [tool_calls?.length ? tool_calls : (function_call ?? [])].flat();
  return {
    ...rest,
    role,
    content: parts.map(checkedPart),
    ...(thought && { reasoning_content: text(thought, "its thought") }),
    ...(calls.length && { tool_calls: calls.map(checkedCall) }),
  };
}

/** @type {(part: any) => Part} */
function checkedPart(part) {
  if (part?.type !== "image_url") {
    return { type: "text", text: text(part?.text ?? part, "a part of its content") };
  }
  const url = text(part.image_url?.url ?? part.image_url, "its image's URL");
  if (!url.startsWith("data:")) throw new Error("its image is a link, and the page loads none");
  return { type: "image_url", image_url: { url } };
}

/** @type {(call: any) => Call} */
function checkedCall(call) {
  const { name: named, arguments: given } = call?.function ?? call ?? {};
  const name = text(named, "the name in its tool call");
  const json = typeof given === "string" ? given.trim() || "{}" : JSON.stringify(given ?? {});
  return { id: call.id, type: "function", function: { name, arguments: json } };
}

/** @type {(value: unknown, what: string) => string} */
function text(value, what) {
  if (typeof value !== "string") throw new Error(`${what} is not text`);
  return value;
}
