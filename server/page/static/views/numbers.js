// Writes counts and sizes. Each is empty if there is nothing to say.

/** @param {number | null} number */
export const count = (number) => (number ? number.toLocaleString() : "");

/** @type {(number: number, noun: string) => string} */
export const counted = (number, noun) =>
  number ? `${count(number)} ${noun}${number > 1 ? "s" : ""}` : "";

/** @param {number | null} bytes */
export function size(bytes) {
  if (!bytes) return "";
  return bytes < 1e9 ? `${Math.ceil(bytes / 1e6)} MB` : `${(bytes / 1e9).toFixed(1)} GB`;
}
