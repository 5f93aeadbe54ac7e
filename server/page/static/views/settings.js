// The dialog with a conversation's settings. inputs.js stores each as it is typed.

import { toolsIn } from "../state/wire.js";
import { once } from "./clicks.js";
import { find } from "./dom.js";

const tools = find("textarea", "tools");

export function drawSettings() {
  try {
    toolsIn(tools.value);
    tools.setCustomValidity("");
  } catch (error) {
    tools.setCustomValidity(/** @type {Error} */ (error).message);
  }
}

find("button", "configure").onclick = once(() => find("dialog", "settings").showModal());
