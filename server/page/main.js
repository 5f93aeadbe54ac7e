// Starts the page: the list of conversations, the choice of model, and the three views.

import { showAgents } from "./agents.js";
import { getJson } from "./api.js";
import { openConversation } from "./chat.js";
import { button, byId, element, showAlert } from "./dom.js";
import { partsOf } from "./messages.js";
import { showStatus } from "./status.js";
import { allConversations, deleteConversation, saveConversation } from "./store.js";

const VIEWS = ["chat", "status", "agents"];
const OPEN = "glmtool-open-conversation";
const STATUS_EVERY_MS = 2000;
const report = (error) => showAlert(error.message);
const view = () => VIEWS.find((name) => location.hash === `#${name}`) ?? "chat";
const chooser = byId("model");
let conversations = [];
let current;

function open(conversation = blank()) {
  current = conversation;
  sessionStorage.setItem(OPEN, conversation.id);
  choose(conversation.model);
  openConversation(conversation, save);
  byId("menu").ariaExpanded = false;
  drawConversations();
}

function blank() {
  const id = crypto.getRandomValues(new Uint32Array(2)).join("-");
  return { id, entries: [], settings: { ...current?.settings } };
}

function choose(name) {
  if ([...chooser.options].some(({ value }) => value === name)) chooser.value = name;
}

async function save(conversation) {
  if (!conversation.entries.length || conversation.isDeleted) return;
  const title = partsOf(conversation.entries[0].message).text.slice(0, 100).trim() || "An image";
  const isListed = conversations[0] === conversation && conversation.title === title;
  Object.assign(conversation, { title, changed: Date.now() });
  conversations = [conversation, ...conversations.filter((other) => other !== conversation)];
  if (!isListed) drawConversations();
  await saveConversation(conversation).catch(report);
}

async function remove(conversation) {
  if (!confirm(`Delete “${conversation.title}”?`)) return;
  conversation.isDeleted = true; // A reply that is still being written must not save it again.
  conversations = conversations.filter((other) => other !== conversation);
  await deleteConversation(conversation.id).catch(report);
  if (conversation === current) open();
  else drawConversations();
}

function openInChat(conversation) {
  if (conversation !== current) open(conversation);
  byId("menu").ariaExpanded = false;
  location.hash = "#chat";
  showView();
}

function drawConversations() {
  const item = (conversation) => {
    const opener = button(conversation.title, () => openInChat(conversation), "");
    const remover = button("×", () => remove(conversation));
    opener.ariaCurrent = conversation === current ? "true" : null;
    remover.ariaLabel = `Delete ${conversation.title}`;
    return element("li", {}, opener, remover);
  };
  byId("conversations").replaceChildren(...conversations.map(item));
}

async function refresh() {
  const status = await getJson("status");
  const names = status.models.map(({ name }) => name);
  if (`${names}` !== `${[...chooser.options].map(({ value }) => value)}`) {
    const wanted = chooser.value || status.models.find(({ where }) => where)?.name;
    chooser.replaceChildren(...names.map((name) => new Option(name, name)));
    choose(wanted);
  }
  showAlert("");
  showStatus(status);
  const chosen = status.models.find(({ name }) => name === chooser.value);
  if (chosen && view() === "agents") await showAgents(chosen);
}

function showView() {
  for (const name of VIEWS) {
    byId(`${name}-view`).hidden = name !== view();
    document.querySelector(`nav [href="#${name}"]`).ariaCurrent = name === view() ? "page" : null;
  }
  if (view() === "chat") byId("question").focus();
  else refresh().catch(report);
}

await refresh().catch(report);
conversations = (await allConversations().catch(report)) ?? [];
conversations.sort((one, other) => other.changed - one.changed);
// A new tab starts a new conversation, so that two tabs do not overwrite one.
open(conversations.find(({ id }) => id === sessionStorage.getItem(OPEN)));
showView();

byId("new").onclick = () => openInChat(blank());
byId("menu").onclick = ({ target }) => (target.ariaExpanded = target.ariaExpanded !== "true");
chooser.onchange = () => refresh().catch(report);
onhashchange = () => {
  byId("menu").ariaExpanded = false;
  showView();
};
setInterval(() => view() === "status" && !document.hidden && refresh().catch(report), STATUS_EVERY_MS);
