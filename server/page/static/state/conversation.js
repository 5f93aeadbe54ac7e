// One conversation: a tree of entries that only grows, and the fields that describe it.

import { changed } from "./changes.js";
import { newId, observe, tick } from "./clock.js";
import { store, storedEntries } from "./database.js";
import { tell } from "./tabs.js";

/** @import {Attachment, Content, Entry, Field, Fields, Stored} from "./types.js" */

const TITLE_LENGTH = 100;

export class Conversation {
  /** @type {Map<string, Field>} */
  #fields = new Map();
  /** @type {Map<string, Entry>} Until `load` ends, it has only the newest. */
  entries = new Map();
  isLoaded = false;
  isErased = false;

  constructor(id = newId()) {
    this.id = id;
  }

  async load() {
    if (this.isLoaded) return;
    for (const entry of await storedEntries(this.id)) this.receive(entry);
    this.isLoaded = true;
    changed();
  }

  /**
   * @template {keyof Fields} Key
   * @param {Key} key
   * @returns {Fields[Key] | undefined}
   */
  get(key) {
    return this.#fields.get(key)?.value;
  }

  /**
   * @template {keyof Fields} Key
   * @param {Key} key
   * @param {Fields[Key] | undefined} value
   */
  set(key, value) {
    if (value === this.get(key)) return;
    const field = this.#fields.get(key) ?? { conversation: this.id, key, value, written: 0 };
    this.save(Object.assign(field, { value }));
  }

  /**
   * Adds an entry, which becomes the branch that is shown after its parent.
   * @param {string} parent
   * @param {Content} content
   * @returns {Entry}
   */
  add(parent, content) {
    const created = tick();
    const entry = { ...content, conversation: this.id, id: newId(), parent, created, written: 0 };
    this.save(entry);
    this.set("changed", created);
    if (!this.get("title")) {
      this.set("title", titleFrom(content.message.content || content.attachments?.[0]?.name));
    }
    return entry;
  }

  /** @param {Stored} record */
  save(record) {
    if (this.isErased) return;
    record.written = tick();
    this.receive(record);
    store(record);
    tell("stored", record);
  }

  /**
   * Takes in a record from the database or from another tab, unless a newer one is here.
   * @param {Stored} record
   */
  receive(record) {
    const known = "key" in record ? this.#fields.get(record.key) : this.entries.get(record.id);
    observe(record.written);
    if (known && known.written > record.written) return;
    if (known) Object.assign(known, record);
    else if ("key" in record) this.#fields.set(record.key, record);
    else this.entries.set(record.id, record);
    changed();
  }

  /** Those of the draft that will be sent. */
  get attachments() {
    return this.allAttachments.flatMap(([key, each]) => (this.get(`deleted:${key}`) ? [] : each));
  }

  /**
   * Those of the draft, each after its key. A removed one stays until the draft is sent.
   * @returns {[`attachment:${string}`, Attachment][]}
   */
  get allAttachments() {
    return [...this.#fields.values()]
      .filter(({ key, value }) => key.startsWith("attachment:") && value)
      .sort((one, other) => one.written - other.written)
      .map(({ key, value }) => [/** @type {`attachment:${string}`} */ (key), value]);
  }

  /** Before its first message it is named for whatever it holds, and if that is nothing, not. */
  get title() {
    const own = this.get("title");
    if (own) return own;
    const attached = (this.attachments[0] ?? this.allAttachments[0]?.[1])?.name;
    const words = [this.get("draft"), attached, this.get("system"), this.get("tools")];
    const first = words.find((text) => text?.trim());
    return first ? `Draft: ${titleFrom(first)}` : "";
  }

  get changed() {
    const times = () => [...this.#fields.values()].map(({ written }) => written);
    return this.get("changed") ?? Math.max(0, ...times());
  }
}

function titleFrom(text = "") {
  const start = text.trim().slice(0, 2 * TITLE_LENGTH);
  return [...start.replace(/\s+/g, " ")].slice(0, TITLE_LENGTH).join("") || "Untitled";
}
