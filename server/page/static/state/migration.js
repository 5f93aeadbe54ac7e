// Reads version 1 of the stored format, in which a conversation was one record with a list.

import { fromWire } from "./wire.js";

/** @import {Stored, WireMessage} from "./types.js" */

/**
 * @param {object} old
 * @param {string} old.id
 * @param {string} old.title
 * @param {string} old.model
 * @param {number} old.changed
 * @param {Record<string, string>} old.settings
 * @param {{message: WireMessage, note?: string}[]} old.entries Their errors are left behind.
 * @returns {Stored[]}
 */
export function fromVersion1({ id: conversation, title, model, changed, settings, entries }) {
  const common = { conversation, written: changed };
  const fields = Object.entries({ ...settings, title, model, changed });
  return [
    ...fields.map(([key, value]) => ({ ...common, key, value })),
    ...entries.map(({ message, note }, at) => ({
      ...common,
      ...fromWire(message),
      note,
      id: `${conversation}-${at}`,
      parent: at ? `${conversation}-${at - 1}` : "",
      created: changed,
    })),
  ];
}
