// Draws one message. An entry is { message, note, fault }, and only its message goes to the model.

import { button, copyButton, element } from "./dom.js";
import { MarkdownView } from "./markdown.js";

const plain = (text, tag = "div") => element(tag, { className: "plain" }, text);
const action = (label, onclick) => button(label, onclick, "small action");

export function partsOf({ content }) {
  const parts = typeof content === "string" ? [{ text: content }] : content;
  return {
    text: parts.map((part) => part.text ?? "").join(""),
    images: parts.flatMap((part) => part.image_url?.url ?? []),
  };
}

export function userMessage(text, images) {
  const parts = images.map((url) => ({ type: "image_url", image_url: { url } }));
  return { role: "user", content: parts.length ? [...parts, { type: "text", text }] : text };
}

export function questionNode({ message }, onEdited) {
  const { text, images } = partsOf(message);
  const node = element("article", { className: "user" });
  const pictures = images.map((src) => element("img", { src, alt: "An attached image" }));
  const row = (...buttons) => element("div", { className: "row" }, ...buttons);
  const show = () => node.replaceChildren(...pictures, plain(text), row(action("Edit", edit)));
  function edit() {
    const field = element("textarea", { value: text, rows: 3, ariaLabel: "Edited message" });
    const resend = action("Send again", () => onEdited(userMessage(field.value, images)));
    node.replaceChildren(...pictures, field, row(resend, action("Cancel", show)));
    field.focus();
  }
  show();
  return node;
}

export function resultNode({ message }) {
  const label = element("div", { className: "faint" }, "A tool's result");
  return element("article", { className: "tool" }, label, plain(message.content));
}

export class ReplyView {
  #thought = plain("");
  #folded = element("details", {}, element("summary", {}, "Thought"), this.#thought);
  #calls = element("div");
  #ending = element("div", { className: "faint" }, "Waiting for the model…");

  constructor(entry, onChange) {
    this.entry = entry;
    this.answer = new MarkdownView(onChange);
    const parts = [this.#folded, this.answer.node, this.#calls, this.#ending];
    this.node = element("article", { className: "assistant" }, ...parts);
    this.update();
  }

  update() {
    const { content, reasoning_content: thought = "", tool_calls: calls = [] } = this.entry.message;
    this.#thought.textContent = thought;
    this.#folded.hidden = !thought;
    this.answer.show(content);
    this.#calls.replaceChildren(...calls.map(callNode));
    if (thought || content || calls.length) {
      this.#ending.textContent = content || calls.length ? "" : "Thinking…";
    }
  }

  /** `onResults` is given only for the last reply, whose calls can still be answered. */
  finish(onRetry, onResults) {
    const { message, note, fault } = this.entry;
    const buttons = [copyButton(() => message.content), action("Retry", onRetry)];
    const ending = element(
      "div",
      {},
      fault && element("p", { className: "fault", role: "alert" }, fault),
      onResults && message.tool_calls && resultsForm(message.tool_calls, onResults),
      element("div", { className: "row" }, ...buttons, element("span", { className: "faint" }, note)),
    );
    this.update();
    this.#ending.replaceWith(ending);
  }
}

function callNode({ function: { name, arguments: given } }) {
  const title = element("div", {}, "Calls ", element("code", {}, name));
  return element("div", { className: "call" }, title, argumentsNode(given));
}

function argumentsNode(json) {
  try {
    const rows = Object.entries(JSON.parse(json)).flatMap(([key, value]) => [
      element("dt", {}, key),
      plain(typeof value === "string" ? value : JSON.stringify(value), "dd"),
    ]);
    return element("dl", {}, ...rows);
  } catch {
    return plain(json); // The call is still being written.
  }
}

function resultsForm(calls, onResults) {
  const fields = calls.map(({ function: { name } }) => {
    const label = `What ${name} returns`;
    return element("textarea", { rows: 1, ariaLabel: label, placeholder: label });
  });
  const result = ({ id }, at) => ({ role: "tool", tool_call_id: id, content: fields[at].value });
  const send = action("Send results", () => onResults(calls.map(result)));
  return element("div", { className: "row results" }, ...fields, send);
}
