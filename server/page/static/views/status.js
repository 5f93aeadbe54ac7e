// The Status view: the models, and how the latest requests and loads went.

import { describeLoops, note } from "../state/notes.js";
import { server } from "../state/server.js";
import { box, find, table } from "./dom.js";
import { morph } from "./morph.js";
import { count, size } from "./numbers.js";

/** @import {Model, Outcome} from "../state/types.js" */

const OF_A_MODEL = ["Model", "State", "Abilities", "Context", "Memory", "Replying", "Waiting"];
const OF_A_REQUEST = ["Time", "Model", "Result", "Prompt", "Cached", "Tokens/s", "Cache"];
/** @type {Record<string, string>} */
const STATES = { unloaded: "not loaded", removed: "removed, and still in memory" };
/** @type {Record<string, string>} */
const FAULTS = { failed: "Failed", refused: "Refused", load_failed: "Failed to load" };

export function drawStatus() {
  if (!server.status) return;
  const { models, memory, recent, config_error: broken } = server.status;
  morph(
    find("p", "config-error"),
    broken ? [`The old settings are still in force. ${broken}`] : [],
  );
  const [held, free] = [size(memory.resident), size(memory.free) || "none"];
  morph(find("p", "memory"), [`The server holds ${held} of main memory, and ${free} is free.`]);
  morph(find("div", "models"), [models.length ? table(OF_A_MODEL, models.map(modelRow)) : "None."]);
  morph(find("div", "recent"), [
    recent.length ? table(OF_A_REQUEST, recent.map(requestRow)) : "None yet.",
  ]);
}

/** @param {Model} model */
function modelRow({ name, state, where, error, context, memory, running, waiting, ...can }) {
  const place = note(STATES[state] ?? state, where ?? "");
  const abilities = [
    can.thinks && "thinks",
    can.calls_tools && "calls tools",
    can.sees && "sees",
    can.embeds && "embeds",
  ];
  return [
    name,
    box("", place, error && box("fault", error)),
    abilities.filter(Boolean).join(", "),
    count(context),
    size(memory),
    count(running),
    count(waiting),
  ];
}

/** @param {Outcome} outcome */
function requestRow({ time, model, kind, message, loops, usage, miss_message: miss }) {
  const { prompt_tokens: prompt, cached_tokens: cached, tokens_per_second: speed } = usage;
  return [
    new Date(1000 * time).toLocaleTimeString(),
    model,
    box("", kind in FAULTS && box("fault", FAULTS[kind]), note(message, describeLoops(loops))),
    count(prompt),
    prompt > 0 && cached.toLocaleString(),
    speed > 0 && speed.toFixed(1),
    miss ?? (cached > 0 && "Only the new tokens were read."),
  ];
}
