// Words for how a reply went.

/** @import {Chunk, Loop} from "./types.js" */

/** @type {Record<string, string>} */
const REMEDIES = {
  steered: "steered out of a loop",
  went_back: "wrote a loop again",
  closed: "closed a looping thought",
  stopped: "stopped in a loop",
};

/** @param {Loop[]} loops */
export const describeLoops = (loops) =>
  [...new Set(loops.map(({ action }) => REMEDIES[action]))].join(", ");

/** @param {(string | false | undefined)[]} facts */
export const note = (...facts) => facts.filter(Boolean).join(" · ");

/** @param {Chunk} chunk The one that ends a reply. */
export function finalNote({ model, timings, choices: [{ finish_reason: reason, loops = [] }] }) {
  const prompt = timings.cache_n + timings.prompt_n;
  return note(
    model,
    `${timings.predicted_n.toLocaleString()} tokens, ${timings.predicted_per_second.toFixed(1)}/s`,
    `${timings.cache_n.toLocaleString()} of ${prompt.toLocaleString()} prompt tokens cached`,
    describeLoops(loops),
    reason === "length" && loops.at(-1)?.action !== "stopped" && "cut short by a limit",
  );
}
