// Pairs tool calls with their results. Either may lack the other, after a delete or an import, or
// because the user went on without answering.

/** @import {Call, Content} from "./types.js" */

/**
 * A result answers a call of the reply before it: the one with its id, or without ids the next.
 * @param {Content[]} contents
 */
export function pairResults(contents) {
  /** @type {Map<Content, Call[]>} By reply. */
  const unanswered = new Map();
  /** @type {Set<Content>} The results that answer no call. */
  const strays = new Set();
  /** @type {Call[]} */
  let open = [];
  for (const content of contents) {
    const { role, tool_calls: calls = [], tool_call_id: id } = content.message;
    if (role !== "tool") {
      unanswered.set(content, (open = [...calls]));
      continue;
    }
    const at = open.findIndex((call) => !id || !call.id || `${call.id}` === `${id}`);
    if (at < 0) strays.add(content);
    else open.splice(at, 1);
  }
  return { unanswered, strays };
}
