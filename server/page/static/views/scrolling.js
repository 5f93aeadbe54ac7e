// Keeps the end of a conversation in view while it grows, until the user scrolls up or selects.

import { find } from "./dom.js";

const NEAR_THE_END_PX = 30;
const [scroller, thread] = [find("div", "messages"), find("div", "thread")];
let follows = true;
let lastTop = 0;

export function followTheEnd() {
  setFollows(true);
  scrollToTheEnd();
}

/** @param {Element} node */
export function scrollTo(node) {
  setFollows(false);
  node.scrollIntoView();
  lastTop = scroller.scrollTop;
}

/** @param {boolean} value */
function setFollows(value) {
  follows = value;
  scroller.classList.toggle("follows", follows);
}

function scrollToTheEnd() {
  // An empty conversation shows advice, which is read from its top.
  scroller.scrollTop = thread.hasChildNodes() ? scroller.scrollHeight : 0;
  lastTop = scroller.scrollTop;
}

scroller.onscroll = () => {
  const { scrollTop: top, scrollHeight, clientHeight } = scroller;
  const below = scrollHeight - top - clientHeight;
  if (top < lastTop && below > 1) setFollows(false);
  else if (top > lastTop && below < NEAR_THE_END_PX) setFollows(true);
  lastTop = top;
};

const sizes = new ResizeObserver(() => {
  const selection = getSelection();
  const isSelecting = selection && !selection.isCollapsed && thread.contains(selection.anchorNode);
  if (follows && !isSelecting) scrollToTheEnd();
});
sizes.observe(thread);
sizes.observe(scroller);
