// Talks to the server, and asks for its key when it wants one.

import { byId } from "./dom.js";

const KEY = "glmtool-api-key";
const GONE = "The server cannot be reached.";
let login = null;

export const hasKey = () => localStorage.getItem(KEY) !== null;

export async function getJson(path, body) {
  return (await request(path, body)).json();
}

/** Yields each chunk of a chat completion. It throws if the stream ends before the reply does. */
export async function* streamReply(body, signal) {
  const response = await request("v1/chat/completions", { ...body, stream: true }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unread = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The server went away before the reply ended.");
    const frames = (unread + value).split("\n\n");
    unread = frames.pop();
    for (const frame of frames.filter((each) => each.startsWith("data: "))) {
      if (frame === "data: [DONE]") return;
      const chunk = JSON.parse(frame.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}

async function request(path, body, signal) {
  const key = localStorage.getItem(KEY);
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: { "content-type": "application/json", ...(key && { "x-api-key": asBytes(key) }) },
    body: body && JSON.stringify(body),
    signal,
  }).catch(() => Promise.reject(new Error(GONE)));
  if (response.status === 401) {
    await (login ??= askForKey(key !== null).finally(() => (login = null)));
    return request(path, body, signal);
  }
  if (response.ok) return response;
  const refusal = await response.json().catch(() => null);
  throw new Error(refusal?.error?.message ?? `The server answered ${response.status}.`);
}

// A header holds bytes, and the server compares the key's UTF-8.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

function askForKey(wasRefused) {
  const dialog = byId("login");
  const form = dialog.querySelector("form");
  form.reset();
  byId("wrong-key").hidden = !wasRefused;
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      if (form.key.value) localStorage.setItem(KEY, form.key.value.trim());
      resolve();
    };
  });
}
