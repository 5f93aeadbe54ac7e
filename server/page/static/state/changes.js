// Tells the views that the state has changed. They are drawn once for a whole burst of changes.

let draw = () => {};
let isDue = false;

/** @param {() => void} listener */
export function onChange(listener) {
  draw = listener;
}

export function changed() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    draw();
  });
}
