// Draws an attached image or text file.

import { box, button, element } from "./dom.js";

/** @import {Attachment} from "../state/types.js" */

/** @type {(attachment: Attachment, remove: () => void, focus: string) => HTMLElement} */
export function attachmentNode({ name, url, text }, remove, focus) {
  const shown = url
    ? element("img", { src: url, alt: name })
    : element("details", {}, element("summary", {}, name), element("pre", { tabIndex: 0 }, text));
  const remover = button("×", remove, { ariaLabel: `Remove ${name}`, dataset: { focus } });
  return box("attachment", shown, remover);
}
