// The status view: what is loaded, the queue, and how the latest prompts used the cache.

import { byId, table } from "./dom.js";
import { describeLoops } from "./reply.js";

const count = (number) => number.toLocaleString();
const size = (bytes) => (bytes < 1e9 ? `${(bytes / 1e6).toFixed(0)} MB` : `${(bytes / 1e9).toFixed(1)} GB`);

export function showStatus({ models, memory, recent }) {
  byId("memory").textContent =
    `The server holds ${size(memory.resident)} of main memory, and ${size(memory.free)} is free.`;
  const modelHeadings = ["Model", "State", "Memory", "Context", "Replying", "Waiting"];
  byId("models").replaceChildren(table(modelHeadings, models.map(modelRow)));
  const replyHeadings = ["Time", "Model", "Result", "Prompt", "Cached", "Tokens/s", "Why not all was cached"];
  byId("recent").replaceChildren(recent.length ? table(replyHeadings, recent.map(replyRow)) : "None yet.");
}

function modelRow({ name, state, where, memory, context, running, waiting }) {
  const facts = where ? [`${state}, ${where}`, size(memory), count(context)] : [state, "", ""];
  return [name, ...facts, running, waiting];
}

function replyRow({ time, model, result, loops, usage, diverged_in: place }) {
  const { prompt_tokens: prompt, cached_tokens: cached, tokens_per_second: speed } = usage;
  const nothingChanged = cached ? "Only the new tokens were read." : "The cache held none of it.";
  const cause = place ? `It differed from the cache in ${place}.` : nothingChanged;
  const clock = new Date(1000 * time).toLocaleTimeString();
  const outcome = loops.length ? `${result}, ${describeLoops(loops)}` : result;
  return [clock, model, outcome, count(prompt), count(cached), speed.toFixed(1), cause];
}
