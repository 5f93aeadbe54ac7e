// Asks the browser not to evict the conversations when it is short of room.

import { changed } from "./changes.js";

let hasAsked = false;

/** True once the browser has declined. Chromium does so for a site that is seldom visited. */
export let mayBeEvicted = false;

/** Firefox asks its user, so this waits until there is something to keep. */
export async function askToPersist() {
  if (hasAsked) return;
  hasAsked = true;
  // A page on another machine's plain HTTP cannot ask.
  mayBeEvicted = !(await navigator.storage?.persist().catch(() => false));
  changed();
}
