// Shows a growing text as Markdown, which the server renders and sanitises.

import { getJson } from "./api.js";
import { codeBlock, element } from "./dom.js";

const LEAST_PAUSE_MS = 80;
// Rendering takes the processor from the model, so it gets a tenth of the time at most.
const PAUSE_OVER_WORK = 10;

export class MarkdownView {
  #rendered = element("div");
  #tail = element("div", { className: "plain" });
  #text = "";
  #renderedLength = 0;
  #isRendering = false;
  #hasFailed = false;
  node = element("div", { className: "answer" }, this.#rendered, this.#tail);

  constructor(onChange) {
    this.onChange = onChange;
  }

  /** `text` must begin with the text of the call before. */
  show(text) {
    this.#text = text;
    if (this.#hasFailed || !this.#renderedLength) this.#showTail();
    if (!this.#isRendering && !this.#hasFailed) this.#catchUp();
  }

  async #catchUp() {
    this.#isRendering = true;
    try {
      while (this.#renderedLength < this.#text.length) {
        const [text, started] = [this.#text, performance.now()];
        const { html } = await getJson("page/markdown", { text });
        this.#rendered.innerHTML = html;
        for (const code of this.#rendered.querySelectorAll("pre")) {
          code.replaceWith(codeBlock(code.textContent.replace(/\n$/, "")));
        }
        this.#renderedLength = text.length;
        this.#tail.textContent = "";
        this.onChange();
        const pause = Math.max(LEAST_PAUSE_MS, PAUSE_OVER_WORK * (performance.now() - started));
        await new Promise((resolve) => setTimeout(resolve, Math.min(pause, 2000)));
      }
    } catch {
      this.#hasFailed = true; // The server is gone or the text is too long, so the rest is plain.
      this.#showTail();
    }
    this.#isRendering = false;
  }

  #showTail() {
    this.#tail.textContent = this.#text.slice(this.#renderedLength);
  }
}
