// Draws an attached image or text file.

import { box, button, element } from "./dom.js";

/** @import {Conversation} from "../state/conversation.js" */
/** @import {Attachment} from "../state/types.js" */

/**
 * @param {Conversation} conversation
 * @param {Attachment} attachment
 * @param {`deleted:${string}`} key The field that says whether it has been removed.
 */
export function attachmentNode(conversation, { name, url, text }, key) {
  const dataset = { focus: key };
  if (conversation.get(key)) {
    const undo = button("Undo", () => conversation.set(key, undefined), { dataset });
    return box("row", `${name} was removed.`, undo);
  }
  const shown = url
    ? element("img", { src: url, alt: name })
    : element("details", {}, element("summary", {}, name), element("pre", { tabIndex: 0 }, text));
  const remove = () => conversation.set(key, true);
  return box("attachment", shown, button("×", remove, { ariaLabel: `Remove ${name}`, dataset }));
}
