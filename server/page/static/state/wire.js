// Converts between what the page keeps of a message and OpenAI's shape for it.

/** @import {Call, Content, Message, WireMessage} from "./types.js" */

/** @type {(message: WireMessage) => Content} */
export function fromWire({ content, ...rest }) {
  const parts = typeof content === "string" ? [{ type: "text", text: content }] : content;
  const images = parts.flatMap((part) => part.image_url?.url ?? []);
  return {
    message: { ...rest, content: parts.map((part) => part.text ?? "").join("") },
    attachments: images.map((url) => ({ name: "An image", url })),
  };
}

/**
 * A text file goes under its name, as the terminal's -f puts it.
 * @type {(content: Content) => WireMessage}
 */
function toWire({ message, attachments = [] }) {
  const files = attachments.flatMap(({ name, url, text }) => (url ? [] : `${name}:\n${text}`));
  const text = [...files, message.content].filter(Boolean).join("\n\n");
  const images = attachments.flatMap(({ url }) =>
    url ? { type: "image_url", image_url: { url } } : [],
  );
  return { ...message, content: images.length ? [...images, { type: "text", text }] : text };
}

/**
 * Returns the messages for a model. It leaves out calls with no result and replies with nothing
 * in them, which confuse one.
 * @type {(contents: Content[], system?: string) => WireMessage[]}
 */
export function historyOf(contents, system) {
  const history = contents.flatMap((content, at) => {
    const next = contents[at + 1]?.message;
    const keepsCalls = next ? next.role === "tool" : hasWholeCalls(content.message);
    const message = { ...toWire(content), ...(!keepsCalls && { tool_calls: undefined }) };
    return message.role === "assistant" && !message.content && !message.tool_calls ? [] : message;
  });
  return system ? [{ role: "system", content: system }, ...history] : history;
}

/** @param {Message} message */
export const isEmpty = ({ content, reasoning_content: thought, tool_calls: calls }) =>
  !(content || thought || calls?.length);

/** @param {Message} message */
export const hasWholeCalls = ({ tool_calls: calls }) =>
  Boolean(calls?.length && calls.every(argumentsOf));

/**
 * Returns nothing for a call that is still being written, or was cut off.
 * @type {(call: Call) => object | undefined}
 */
export function argumentsOf(call) {
  try {
    return JSON.parse(call.function.arguments) ?? undefined;
  } catch {
    return undefined;
  }
}

/**
 * Reads the tools of a conversation's settings, or throws an error that says what is wrong.
 * @type {(text?: string) => object[]}
 */
export function toolsIn(text = "") {
  let tools;
  try {
    tools = JSON.parse(text.trim() || "[]");
  } catch (error) {
    throw new Error(`The tools in Settings are not JSON. ${error}`);
  }
  if (!Array.isArray(tools)) throw new Error("The tools in Settings must be a list.");
  return tools;
}
