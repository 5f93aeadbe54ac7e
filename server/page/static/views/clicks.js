// Tells the rest of a double click or a double tap from a new action. It would land on whatever
// has taken the place of the button that the first click pressed.

const [DOUBLE_MS, DOUBLE_PX] = [350, 8];
/** @type {MouseEvent | undefined} */
let previous;

/** @type {(act: () => void) => (event: MouseEvent) => void} */
export const once = (act) => (event) => {
  if (isRepeat(event)) return;
  /** @type {HTMLElement} */ (event.currentTarget).focus(); // Safari does not.
  act();
};

/** @param {MouseEvent} click Its `detail` is 0 for a key, and not every browser counts past 1. */
function isRepeat({ detail, timeStamp, x, y }) {
  if (detail !== 1 || !previous) return detail > 1;
  const isNear = Math.hypot(x - previous.x, y - previous.y) < DOUBLE_PX;
  return isNear && timeStamp - previous.timeStamp < DOUBLE_MS;
}

addEventListener("click", (event) => event.detail && (previous = event));
addEventListener("keydown", () => (previous = undefined));
