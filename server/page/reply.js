// Asks the model for one reply, and gathers its chunks into an entry.

import { streamReply } from "./api.js";

export async function writeReply(conversation, entry, signal, onChunk) {
  const { message } = entry;
  try {
    for await (const chunk of streamReply(requestFor(conversation, entry), signal)) {
      const [{ delta, finish_reason: reason }] = chunk.choices;
      message.content += delta.content ?? "";
      if (delta.reasoning_content) {
        message.reasoning_content = (message.reasoning_content ?? "") + delta.reasoning_content;
      }
      for (const { index, ...call } of delta.tool_calls ?? []) {
        const calls = (message.tool_calls ??= []);
        if (calls[index]) calls[index].function.arguments += call.function.arguments;
        else calls[index] = call;
      }
      if (reason) entry.note = describe(chunk, reason);
      onChunk();
    }
  } catch (error) {
    delete message.tool_calls; // Half a call is none.
    if (signal.aborted) entry.note = "Stopped.";
    else Object.assign(entry, { note: "", fault: error.message });
  }
}

function requestFor({ model, entries, settings }, unwritten) {
  const { system, temperature, thinking, tools } = settings;
  const hasResult = (at) => entries[at + 1]?.message.role === "tool";
  const history = entries.flatMap((entry, at) => {
    // A call with no result, or a reply with nothing in it, confuses a model.
    const message = hasResult(at) ? entry.message : { ...entry.message, tool_calls: undefined };
    const isEmpty = message.role === "assistant" && !message.content && !message.tool_calls;
    return entry === unwritten || isEmpty ? [] : message;
  });
  return {
    model,
    messages: system ? [{ role: "system", content: system }, ...history] : history,
    temperature: temperature ? Number(temperature) : undefined,
    enable_thinking: thinking ? thinking === "on" : undefined,
    tools: tools?.trim() ? JSON.parse(tools) : undefined,
  };
}

const REMEDIES = {
  steered: "steered out of a loop",
  went_back: "wrote a loop again",
  closed: "closed a looping thought",
  stopped: "stopped in a loop",
};

export const describeLoops = (loops) => [...new Set(loops.map(({ action }) => REMEDIES[action]))].join(", ");

function describe({ model, timings, choices: [{ loops = [] }] }, reason) {
  const prompt = timings.cache_n + timings.prompt_n;
  const facts = [
    model,
    `${timings.predicted_n.toLocaleString()} tokens, ${timings.predicted_per_second.toFixed(1)}/s`,
    `${timings.cache_n.toLocaleString()} of ${prompt.toLocaleString()} prompt tokens cached`,
    describeLoops(loops),
    reason === "length" && loops.at(-1)?.action !== "stopped" && "cut short by a limit",
  ];
  return facts.filter(Boolean).join(" · ");
}
