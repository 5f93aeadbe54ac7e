// Holds the error of each conversation's latest reply. It is never stored, and passes by itself.

import { changed } from "./changes.js";
import { server } from "./server.js";

/** @import {ServerError} from "./api.js" */
/** @import {Conversation} from "./conversation.js" */
/** @typedef {{error: ServerError, parent: string, time: number, situation: string}} Fault */

/** After the server's next status, either these are over or the page says so from that. */
const IN_THE_STATUS = ["unreachable", "invalid_api_key", "model_not_found", "no_models"];
/** @type {WeakMap<Conversation, Fault>} */
const faults = new WeakMap();

/** @param {Conversation} conversation */
const situationOf = (conversation) => `${conversation.changed} ${conversation.get("model")}`;

/** @type {(conversation: Conversation, parent: string, error: ServerError) => void} */
export function recordFault(conversation, parent, error) {
  const situation = situationOf(conversation);
  faults.set(conversation, { error, parent, time: performance.now(), situation });
  changed();
}

/**
 * Returns nothing once the conversation has gone on in any tab, or has another model.
 * @type {(conversation: Conversation) => Fault | undefined}
 */
export function faultOf(conversation) {
  const fault = faults.get(conversation);
  if (fault?.situation !== situationOf(conversation)) return undefined;
  const isOver = IN_THE_STATUS.includes(fault.error.code ?? "") && server.reachedAt > fault.time;
  return isOver ? undefined : fault;
}
