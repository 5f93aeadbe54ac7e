// Follows what the server knows: its models, its latest replies, and whether it lets us in.

import { asServerError, getJson } from "./api.js";
import { changed } from "./changes.js";

/** @import {ServerError} from "./api.js" */
/** @import {Conversation} from "./conversation.js" */
/** @import {Status} from "./types.js" */

const POLL_MS = 2000;
let [asked, answered] = [0, 0];
/** The model of a conversation that has none yet. */
let usual = "";

export const server = {
  /** @type {Status | undefined} The latest that is known. */
  status: undefined,
  /** @type {ServerError | undefined} Why that may be out of date. */
  error: undefined,
  /** When the latest request for the status that succeeded was sent. */
  reachedAt: 0,
};

export const needsKey = () => server.error?.code === "invalid_api_key";
export const offeredModels = () =>
  server.status?.models.filter(({ state, embeds }) => state !== "removed" && !embeds) ?? [];

/** @type {(conversation: Conversation) => string} */
export const modelNameOf = (conversation) => conversation.get("model") || usual;

/** @param {Conversation} conversation */
export const modelOf = (conversation) =>
  offeredModels().find(({ name }) => name === modelNameOf(conversation));

/** @type {(conversation: Conversation, name: string) => void} */
export function chooseModel(conversation, name) {
  usual = name;
  conversation.set("model", name);
}

/** @type {(conversation: Conversation) => string} Says why it has no model, if it has none. */
export function lackOfModel(conversation) {
  if (server.error || !server.status || modelOf(conversation)) return "";
  if (!offeredModels().length) return "This server has no model yet.";
  return `${modelNameOf(conversation)} is not on this server any more. Choose another model.`;
}

export async function refresh() {
  const sent = (asked = performance.now());
  const news = await getJson("status").then(
    (status) => ({ status, error: undefined, reachedAt: sent }),
    (error) => ({ error: asServerError(error) }),
  );
  if (sent < answered) return;
  answered = sent;
  Object.assign(server, news);
  const models = offeredModels();
  if (!models.some(({ name }) => name === usual)) {
    const loaded = models.find(({ state }) => state === "loaded");
    const sound = models.find(({ error }) => !error);
    usual = (models.find((model) => model.is_default) ?? loaded ?? sound ?? models[0])?.name ?? "";
  }
  changed();
}

export function followServer() {
  const poll = () => document.hidden || asked > answered || refresh();
  setInterval(poll, POLL_MS);
  document.addEventListener("visibilitychange", poll);
  refresh();
}
