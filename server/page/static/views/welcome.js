// What an empty conversation shows. If the server has no model, that is `fit`'s table and the
// command that gets one.

import { getJson } from "../state/api.js";
import { changed } from "../state/changes.js";
import { current } from "../state/conversations.js";
import { offeredModels, server } from "../state/server.js";
import { codeBlock } from "./code.js";
import { box, element, find, redraw, table } from "./dom.js";
import { count, size } from "./numbers.js";

/**
 * A row of `glmtool fit --json`.
 * @typedef {Record<"size" | "on_gpu" | "in_memory" | "on_disk", number | null>} Sizes
 * @typedef {Record<"largest_context" | "tokens_per_second", number | null>} Figures
 * @typedef {Record<"fits" | "is_chosen" | "is_estimate", boolean>} Verdicts
 * @typedef {{name: string, bits_per_weight: number | null} & Sizes & Figures & Verdicts} Row
 */

const HEADINGS = [
  "Model",
  "Bits",
  "Size",
  "GPU",
  "Memory",
  "Disk",
  "Context",
  "Tokens/s",
  "Verdict",
];
const welcome = find("div", "welcome");
/** @type {Row[] | string | undefined} The rows, or why there are none. */
let fit;

export function drawWelcome() {
  const lacksModels = server.status && !server.error && !offeredModels().length;
  welcome.hidden = !current.isLoaded || current.entries.size > 0;
  if (!lacksModels) fit = undefined;
  else if (!welcome.hidden && !fit) measure();
  redraw(welcome, [fit], () =>
    fit ? advice(fit) : [box("hint", "Conversations stay in this browser.")],
  );
}

async function measure() {
  fit = "Measuring this machine…";
  fit = await getJson("page/fit").then(
    ({ models }) => models,
    ({ message }) => message,
  );
  changed();
}

/** @param {Row[] | string} rows */
function advice(rows) {
  const isMeasured = typeof rows !== "string";
  const suited = isMeasured && rows.find((row) => row.is_chosen);
  return [
    element("h2", {}, "This server has no model yet"),
    element("p", {}, "Get one with this command, on the server's machine. It then appears here."),
    codeBlock(`glmtool pull ${suited ? suited.name : "NAME"}`),
    isMeasured ? box("facts", table(HEADINGS, rows.map(cells))) : element("p", {}, rows),
    isMeasured &&
      box("faint", "These are usual sizes. ~ marks a speed on a GPU, which may be well off."),
  ];
}

/** @param {Row} row */
function cells({ tokens_per_second: speed, ...row }) {
  return [
    row.name,
    row.bits_per_weight?.toFixed(1),
    ...[row.size, row.on_gpu, row.in_memory, row.on_disk].map(size),
    count(row.largest_context),
    speed ? `${row.is_estimate ? "~" : ""}${Number(speed.toPrecision(2))}` : "",
    row.fits ? (row.is_chosen ? "runs" : "too slow") : "does not fit",
  ];
}
