// The dialog with a conversation's settings. inputs.js stores each as it is typed, while it is
// valid. One that is not valid when the dialog closes goes back to what it was.

import { current } from "../state/conversations.js";
import { temperatureIn, toolsIn } from "../state/settings.js";
import { announce } from "./alerts.js";
import { once } from "./clicks.js";
import { find } from "./dom.js";
import { openInChat } from "./navigation.js";

const dialog = find("dialog", "settings");
const CHECKED = /** @type {const} */ ([
  { field: "temperature", input: find("input", "temperature"), read: temperatureIn },
  { field: "tools", input: find("textarea", "tools"), read: toolsIn },
]);

function check() {
  for (const { input, read } of CHECKED) {
    try {
      read(input.value);
      input.setCustomValidity("");
    } catch (error) {
      input.setCustomValidity(/** @type {Error} */ (error).message);
    }
  }
}

/** @param {Map<string, string>} [typed] What was refused the last time, by field. */
function showSettings(typed) {
  const conversation = current;
  const before = CHECKED.map(({ field }) => conversation.get(field));
  for (const { field, input } of CHECKED) input.value = typed?.get(field) ?? input.value;
  check();
  dialog.onclose = () => {
    const [refused, causes] = [new Map(), /** @type {string[]} */ ([])];
    CHECKED.forEach(({ field, input }, at) => {
      if (input.validity.valid) return;
      refused.set(field, input.value);
      causes.push(input.validationMessage);
      input.setCustomValidity("");
      conversation.set(field, before[at]);
    });
    if (!refused.size) return;
    async function act() {
      announce();
      await openInChat(conversation);
      showSettings(refused);
    }
    const text = `A change was not kept. ${causes.join(" ")}`;
    announce({ text, label: "Correct it", act, isFault: true });
  };
  dialog.showModal();
}

dialog.oninput = check;
find("button", "configure").onclick = once(() => showSettings());
