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
 * Returns the messages as they are, except for replies with nothing in them.
 * @type {(contents: Content[], system?: string) => WireMessage[]}
 */
export function historyOf(contents, system) {
  const history = contents.filter((content) => !isBlank(content)).map(toWire);
  return system ? [{ role: "system", content: system }, ...history] : history;
}

/** @param {Content} content */
export const isBlank = ({ message }) => message.role === "assistant" && isEmpty(message);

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
