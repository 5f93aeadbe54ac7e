// The open conversation: its messages, the box for the next one, and its settings.

import { button, byId, element } from "./dom.js";
import { ReplyView, questionNode, resultNode, userMessage } from "./messages.js";
import { writeReply } from "./reply.js";

const SAVE_EVERY_MS = 1000;
const NEAR_THE_END_PX = 40;
const [list, question] = [byId("messages"), byId("question")];
let conversation, save;
let images = [];
let writing = null;
let followsTheEnd = true;

/** `onChange` stores the conversation. */
export function openConversation(opened, onChange) {
  writing?.abort();
  conversation = opened;
  save = onChange;
  draw();
}

function draw() {
  const { entries } = conversation;
  list.replaceChildren(...entries.map((entry, at) => nodeOf(entry, at, at === entries.length - 1)));
  followsTheEnd = true;
  scroll();
}

function nodeOf(entry, at, isLast) {
  if (entry.message.role === "user") return questionNode(entry, (edited) => goOnFrom(at, edited));
  if (entry.message.role === "tool") return resultNode(entry);
  const view = new ReplyView(entry, scroll);
  finish(view, at, isLast);
  return view.node;
}

function finish(view, at, isLast) {
  view.finish(() => goOnFrom(at), isLast && ((results) => goOnFrom(at + 1, ...results)));
}

/** Keeps the first `kept` entries, adds some messages, and asks for the reply. */
async function goOnFrom(kept, ...messages) {
  const own = conversation;
  const { entries } = own;
  const laterQuestions = entries.slice(kept + 1).filter(({ message }) => message.role === "user");
  if (writing || (laterQuestions.length && !confirm("This removes the later messages."))) return;

  const entry = { message: { role: "assistant", content: "" }, note: "Not finished." };
  const view = new ReplyView(entry, scroll);
  const replaced = entries.splice(kept, Infinity, ...messages.map((message) => ({ message })));
  for (const node of [...list.children].slice(kept)) node.remove();
  for (const form of list.querySelectorAll(".results")) form.remove();
  list.append(...entries.slice(kept).map((each, at) => nodeOf(each, kept + at)), view.node);
  entries.push(entry);
  own.model = byId("model").value;
  followsTheEnd = true;
  scroll();

  setWriting(new AbortController());
  save(own);
  const saving = setInterval(() => save(own), SAVE_EVERY_MS);
  await writeReply(own, entry, writing.signal, () => (view.update(), scroll()));
  clearInterval(saving);
  const { content, reasoning_content: thought } = entry.message;
  // A retry that brings nothing must not cost the replies that it was to replace.
  const isRestored = entry.fault && !(content || thought || messages.length);
  if (isRestored) entries.splice(kept, 1, { ...replaced[0], fault: entry.fault }, ...replaced.slice(1));
  await save(own);
  if (own === conversation && isRestored) draw();
  else finish(view, entries.length - 1, true);
  setWriting(null);
  scroll();
}

function setWriting(controller) {
  writing = controller;
  list.ariaBusy = byId("send").hidden = Boolean(controller);
  byId("stop").hidden = !controller;
  if (!document.activeElement.checkVisibility() || document.activeElement === document.body) {
    question.focus();
  }
}

function scroll() {
  if (followsTheEnd) list.scrollTop = list.scrollHeight;
}

async function attach(files) {
  for (const file of files.filter(({ type }) => type.startsWith("image/"))) {
    const reader = new FileReader();
    reader.readAsDataURL(file);
    await new Promise((resolve) => (reader.onload = resolve));
    showAttachments([...images, reader.result]);
  }
}

function showAttachments(urls) {
  images = urls;
  const item = (src, at) => {
    const remove = button("Remove", () => showAttachments(urls.toSpliced(at, 1)));
    return element("li", {}, element("img", { src, alt: "An image to send" }), remove);
  };
  byId("attachments").replaceChildren(...urls.map(item));
}

function configure() {
  const dialog = byId("settings");
  const form = dialog.querySelector("form");
  for (const field of form.elements) field.value = conversation.settings[field.name] ?? "";
  form.tools.oninput = () => form.tools.setCustomValidity(toolsFault(form.tools.value));
  form.tools.oninput();
  form.onsubmit = () => {
    conversation.settings = Object.fromEntries(new FormData(form));
    save(conversation);
  };
  dialog.showModal();
}

function toolsFault(text) {
  try {
    return Array.isArray(JSON.parse(text.trim() || "[]")) ? "" : "The tools must be a list.";
  } catch (error) {
    return `The tools are not JSON: ${error.message}`;
  }
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  if (!conversation || writing || !(question.value.trim() || images.length)) return;
  goOnFrom(conversation.entries.length, userMessage(question.value, images));
  question.value = "";
  showAttachments([]);
};
question.onkeydown = (event) => {
  // While an input method composes Chinese, Enter picks the characters.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("composer").requestSubmit();
};
question.onpaste = (event) => attach([...event.clipboardData.files]);
list.onscroll = () => {
  followsTheEnd = list.scrollHeight - list.scrollTop - list.clientHeight < NEAR_THE_END_PX;
};
byId("attach").onclick = () => byId("image").click();
byId("image").onchange = ({ target }) => {
  attach([...target.files]);
  target.value = "";
};
byId("configure").onclick = configure;
byId("stop").onclick = () => writing?.abort();
addEventListener("keydown", ({ key }) => {
  if (key === "Escape" && !document.querySelector("dialog[open]")) writing?.abort();
});
