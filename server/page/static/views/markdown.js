// Shows a growing text as Markdown, which the server renders and sanitises. Text that is far from
// the screen, or that the server has not rendered, is shown as it was written.

import { getJson } from "../state/api.js";
import { server } from "../state/server.js";
import { codeBlock } from "./code.js";
import { box, find } from "./dom.js";
import { morph } from "./morph.js";

const MAX_LENGTH = 200_000; // The server's limit.
const MAX_PAUSE_MS = 2000;
// Rendering takes the processor from the model, so it gets a tenth of the time at most.
const PAUSE_OVER_WORK = 10;

/** @type {WeakMap<Element, MarkdownView>} */
const views = new WeakMap();
const nearness = new IntersectionObserver(
  (changes) => {
    for (const { target, isIntersecting } of changes) views.get(target)?.setNear(isIntersecting);
  },
  { root: find("div", "messages"), rootMargin: "200% 0px" },
);

export class MarkdownView {
  #rendered = box("rendered");
  #rest = box("plain");
  node = box("answer", this.#rendered, this.#rest);
  #text = "";
  #renderedLength = 0;
  #isGrowing = false;
  #isNear = false;
  #isRendering = false;
  #pausedUntil = 0;
  #timer = 0;
  #failedAt = 0;

  constructor() {
    views.set(this.node, this);
    nearness.observe(this.node);
  }

  close() {
    nearness.unobserve(this.node);
    this.#isNear = false;
  }

  /** @type {(text: string, isGrowing: boolean) => void} The text begins with the one before. */
  show(text, isGrowing) {
    const isNew = text.length !== this.#text.length || isGrowing !== this.#isGrowing;
    [this.#text, this.#isGrowing] = [text, isGrowing];
    // A growing text would flicker if its new words were first shown plain.
    const isRenderedSoon = isGrowing && this.#renderedLength && this.#canRender();
    if (isNew && !isRenderedSoon) this.#showRest();
    this.#catchUp();
  }

  /** @param {boolean} isNear */
  setNear(isNear) {
    this.#isNear = isNear;
    this.#catchUp();
  }

  #canRender() {
    const isReachable = !server.error && server.reachedAt >= this.#failedAt;
    return this.#isNear && isReachable && this.#renderedLength < MAX_LENGTH;
  }

  async #catchUp() {
    if (this.#isRendering || this.#renderedLength === this.#text.length) return;
    clearTimeout(this.#timer);
    if (!this.#canRender()) return this.#showRest();
    const started = performance.now();
    if (this.#isGrowing && started < this.#pausedUntil) {
      this.#timer = setTimeout(() => this.#catchUp(), this.#pausedUntil - started);
      return;
    }
    this.#isRendering = true;
    await this.#render(this.#text.slice(0, MAX_LENGTH));
    this.#isRendering = false;
    const pause = PAUSE_OVER_WORK * (performance.now() - started);
    this.#pausedUntil = started + Math.min(pause, MAX_PAUSE_MS);
    this.#catchUp();
  }

  /** @param {string} text */
  async #render(text) {
    const answer = await getJson("page/markdown", { text }).catch(() => undefined);
    if (!answer) return (this.#failedAt = performance.now());
    const made = Object.assign(box(""), { innerHTML: answer.html });
    for (const code of made.querySelectorAll("pre"))
      code.replaceWith(codeBlock(...code.childNodes));
    morph(this.#rendered, [...made.childNodes]);
    this.#renderedLength = text.length;
    if (this.#isGrowing) morph(this.#rest, []);
    else this.#showRest();
  }

  #showRest() {
    morph(this.#rest, [this.#text.slice(this.#renderedLength)]);
  }
}
