// Builds elements. Text that is given here always stays text.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export function button(label, onclick, className = "small") {
  return element("button", { type: "button", className, onclick }, label);
}

export function copyButton(readText) {
  const made = button("Copy", async () => {
    await copy(readText());
    made.textContent = "Copied";
    setTimeout(() => (made.textContent = "Copy"), 1500);
  });
  return made;
}

export function codeBlock(text) {
  const code = element("pre", { tabIndex: 0 }, element("code", {}, text));
  return element("div", { className: "code" }, code, copyButton(() => text));
}

export function table(headings, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, `${cell}`)));
  return element("table", {}, row("th", headings), ...rows.map((cells) => row("td", cells)));
}

export function showAlert(text) {
  Object.assign(byId("alert"), { textContent: text, hidden: !text });
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page on another machine's plain HTTP has no clipboard object.
  const holder = document.body.appendChild(element("textarea", { value: text }));
  holder.select();
  document.execCommand("copy");
  holder.remove();
}
