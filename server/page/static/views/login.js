// Asks for the API key while the server wants one, and lets the user have it forgotten.

import { apiKey, forgetKey, keepKey } from "../state/key.js";
import { needsKey, refresh } from "../state/server.js";
import { once } from "./clicks.js";
import { find } from "./dom.js";

const [dialog, form] = [find("dialog", "login"), find("form", "login-form")];
const [key, forgetter] = [find("input", "key"), find("button", "forget")];
let hasAsked = false;

export const askForKey = () => dialog.showModal();

export function drawLogin() {
  // It opens by itself only once, since stored conversations can be read without the key.
  if (needsKey() && !hasAsked) askForKey();
  if (!needsKey()) dialog.close();
  hasAsked = needsKey();
  forgetter.hidden = !apiKey();
}

form.onsubmit = async (event) => {
  event.preventDefault();
  keepKey(key.value.trim(), find("input", "remember").checked);
  key.value = "";
  await refresh();
  find("p", "wrong-key").hidden = !needsKey();
};
find("button", "not-now").onclick = () => dialog.close();
forgetter.onclick = once(() => {
  forgetKey();
  form.reset();
  refresh();
});
