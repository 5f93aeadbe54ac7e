// Sends requests to the server.

import { apiKey } from "./key.js";

/** @import {Chunk} from "./types.js" */

export class ServerError extends Error {
  /**
   * @param {string} message
   * @param {string} [code] The server's own, or "unreachable".
   */
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

/** @type {(error: unknown) => ServerError} */
export const asServerError = (error) =>
  error instanceof ServerError
    ? error
    : new ServerError(error instanceof Error ? error.message : `${error}`);

/**
 * With a body, it is a POST.
 * @type {(path: string, body?: object, signal?: AbortSignal) => Promise<any>}
 */
export async function getJson(path, body, signal) {
  return (await request(path, body, signal)).json().catch(unreachable);
}

/**
 * Yields each chunk of a chat completion. It throws if the stream ends before the reply does.
 * @param {object} body
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Chunk>}
 */
export async function* streamReply(body, signal) {
  const response = await request("v1/chat/completions", { ...body, stream: true }, signal);
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let unread = ""; ;) {
    const text = (await reader?.read().catch(() => undefined))?.value;
    if (!text) throw new ServerError("The server went away before the reply ended.", "unreachable");
    const frames = (unread + text).split("\n\n");
    unread = frames.pop() ?? "";
    for (const frame of frames.filter((each) => each.startsWith("data: "))) {
      if (frame === "data: [DONE]") return;
      const chunk = JSON.parse(frame.slice("data: ".length));
      if (chunk.error) throw new ServerError(chunk.error.message, chunk.error.code);
      yield chunk;
    }
  }
}

/** @type {(path: string, body?: object, signal?: AbortSignal) => Promise<Response>} */
async function request(path, body, signal) {
  const key = apiKey();
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: { "content-type": "application/json", ...(key && { "x-api-key": asBytes(key) }) },
    body: body && JSON.stringify(body),
    signal,
  }).catch(unreachable);
  if (response.ok) return response;
  const { error } = (await response.json().catch(() => null)) ?? {};
  if (error?.message) throw new ServerError(error.message, error.code);
  throw new ServerError(`The server, or a proxy before it, answered ${response.status}.`);
}

/** @returns {never} */
function unreachable() {
  throw new ServerError("The server cannot be reached.", "unreachable");
}

/** @param {string} text A header holds bytes, and the server compares the key's UTF-8. */
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));
