// Orders the changes of all tabs, even if the system's clock is set back.

let latest = 0;

/** Returns a time that is later than any which this tab has made or seen. */
export const tick = () => (latest = Math.max(Date.now(), latest + 1));

/** @param {number} time */
export function observe(time) {
  latest = Math.max(latest, time);
}

export const newId = () => crypto.getRandomValues(new Uint32Array(2)).join("-");
