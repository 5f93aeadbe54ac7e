// Carries news between the page's tabs.

/** @import {Stored} from "./types.js" */

/**
 * @typedef {object} News
 * @property {Stored} stored
 * @property {string} erased A conversation's id.
 * @property {string} stop The id of a conversation whose reply is to stop.
 * @property {{tab: string, replies: [string, string][]}} writing All that one tab is writing.
 * @property {null} rollCall Asks each tab what it is writing.
 */

const channel = new BroadcastChannel("glmtool");

/** @type {<Kind extends keyof News>(kind: Kind, news: News[Kind]) => void} */
export const tell = (kind, news) => channel.postMessage({ kind, news });

/** @type {<Kind extends keyof News>(kind: Kind, listener: (news: News[Kind]) => void) => void} */
export const hear = (kind, listener) =>
  channel.addEventListener("message", ({ data }) => data.kind === kind && listener(data.news));
