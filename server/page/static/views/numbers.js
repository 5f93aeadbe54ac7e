// Writes counts and sizes. Each is empty if there is nothing to say.

/** @param {number | null} number */
export const count = (number) => (number ? number.toLocaleString() : "");

/** @param {number | null} bytes */
export function size(bytes) {
  if (!bytes) return "";
  return bytes < 1e9 ? `${Math.ceil(bytes / 1e6)} MB` : `${(bytes / 1e9).toFixed(1)} GB`;
}
