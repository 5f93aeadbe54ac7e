// Shows one of the three views, or on a narrow screen the list of conversations in its place.

import { changed } from "../state/changes.js";
import { open } from "../state/conversations.js";
import { refresh } from "../state/server.js";
import { find } from "./dom.js";
import { focusView } from "./focus.js";

/** @import {Conversation} from "../state/conversation.js" */

const VIEWS = ["chat", "status", "agents"];
const menu = find("button", "menu");

export const view = () => VIEWS.find((name) => location.hash === `#${name}`) ?? "chat";

export function drawNavigation() {
  for (const name of VIEWS) {
    find("section", `${name}-view`).hidden = name !== view();
    find("a", `${name}-link`).ariaCurrent = name === view() ? "page" : null;
  }
}

/** @param {Conversation} [conversation] With none, it is a new one. */
export async function openInChat(conversation) {
  if (view() !== "chat") location.hash = "#chat";
  menu.ariaExpanded = "false";
  await open(conversation);
  focusView();
}

menu.onclick = () => (menu.ariaExpanded = `${menu.ariaExpanded !== "true"}`);
find("nav", "views").onclick = () => (menu.ariaExpanded = "false");
addEventListener("hashchange", () => {
  drawNavigation();
  focusView();
  changed();
  refresh();
});
