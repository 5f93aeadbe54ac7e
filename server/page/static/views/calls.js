// Draws a reply's tool calls, and the form in which the user types their results.

import { goOnFrom } from "../state/replies.js";
import { argumentsOf } from "../state/wire.js";
import { box, button, element } from "./dom.js";

/** @import {Conversation} from "../state/conversation.js" */
/** @import {Call, Entry} from "../state/types.js" */

/** @param {Call} call */
export function callNode(call) {
  const given = argumentsOf(call);
  const rows = Object.entries(given ?? {}).flatMap(([key, value]) => [
    element("dt", {}, key),
    element(
      "dd",
      { className: "plain" },
      typeof value === "string" ? value : JSON.stringify(value),
    ),
  ]);
  const title = box("", "Calls ", element("code", {}, call.function.name));
  return box(
    "call",
    title,
    given ? element("dl", {}, ...rows) : box("plain", call.function.arguments),
  );
}

/** @type {(conversation: Conversation, reply: Entry) => HTMLElement} */
export function resultsForm(conversation, { id, message: { tool_calls: calls = [] } }) {
  /** @type {(at: number) => `draft:${string}`} */
  const fieldOf = (at) => `draft:${id}:${at}`;
  const inputs = calls.map(({ function: { name } }, at) => {
    const label = `What ${name} returns`;
    return element("textarea", {
      ariaLabel: label,
      placeholder: label,
      dataset: { field: fieldOf(at) },
    });
  });
  function send() {
    const results = calls.map((call, at) => ({
      message: {
        role: "tool",
        tool_call_id: call.id,
        content: conversation.get(fieldOf(at)) ?? "",
      },
    }));
    goOnFrom(conversation, id, ...results);
  }
  return box("row", ...inputs, button("Send results", send, { className: "asks primary" }));
}
