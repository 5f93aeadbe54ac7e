// Draws the body of a reply, which may still be growing.

import { callNode } from "./calls.js";
import { box, element } from "./dom.js";
import { MarkdownView } from "./markdown.js";
import { morph } from "./morph.js";

/** @import {Entry} from "../state/types.js" */

export class ReplyView {
  #thought = box("plain");
  #folded = element("details", {}, element("summary", {}, "Thought"), this.#thought);
  #answer = new MarkdownView();
  #calls = box("");
  #written = 0;
  nodes = [this.#folded, this.#answer.node, this.#calls];

  /** @type {(entry: Entry, isGrowing: boolean) => void} */
  draw({ message, written }, isGrowing) {
    this.#answer.show(message.content, isGrowing);
    if (written === this.#written) return;
    this.#written = written;
    this.#folded.hidden = !message.reasoning_content;
    morph(this.#thought, [message.reasoning_content ?? ""]);
    morph(this.#calls, message.tool_calls?.map(callNode) ?? []);
  }

  unfold() {
    this.#folded.open = true;
  }

  close() {
    this.#answer.close();
  }
}
