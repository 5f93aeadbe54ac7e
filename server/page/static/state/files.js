// Reads the files that a user drops, pastes or chooses.

import { scaled } from "./images.js";

/** @import {Attachment} from "./types.js" */

const [MAX_TEXT_MB, MAX_IMAGE_MB] = [4, 100];

/**
 * Reads an image or a text, or throws an error that says why the file is neither.
 * @type {(file: File) => Promise<Attachment>}
 */
export async function readAttachment(file) {
  const { name, type } = file;
  if (!type.startsWith("image/") || type === "image/svg+xml") {
    const text = await readText(file, MAX_TEXT_MB);
    if (text === undefined) throw new Error(`${name} is neither an image nor text in UTF-8.`);
    return { name, text: text.replace(/\r?\n$/, "") };
  }
  requireWithin(file, MAX_IMAGE_MB);
  const url = await scaled(await dataUrl(file));
  if (!url) throw new Error(`This browser cannot read ${name}. Save it as a JPEG or a PNG.`);
  return { name, url };
}

/**
 * Decodes UTF-8, or UTF-16 with a byte-order mark. Returns nothing for any other bytes.
 * @type {(file: File, megabytes: number) => Promise<string | undefined>}
 */
export async function readText(file, megabytes) {
  requireWithin(file, megabytes);
  const bytes = new Uint8Array(await file.arrayBuffer().catch(() => unreadable(file)));
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.slice(0, 2).join()];
  try {
    const text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
    return text.includes("\0") || text.startsWith("%PDF-") ? undefined : text;
  } catch {
    return undefined;
  }
}

/** @type {(file: File) => Promise<string>} */
async function dataUrl(file) {
  const reader = new FileReader();
  reader.readAsDataURL(file);
  await new Promise((resolve) => (reader.onloadend = resolve));
  return typeof reader.result === "string" ? reader.result : unreadable(file);
}

/** @type {(file: File, megabytes: number) => void} */
function requireWithin({ name, size }, megabytes) {
  if (size > megabytes * 1e6) throw new Error(`${name} is over the limit of ${megabytes} MB.`);
}

/** @type {(file: File) => never} */
function unreadable({ name }) {
  throw new Error(`${name} cannot be read. It may be a folder.`);
}
