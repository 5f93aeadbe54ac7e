// Builds the request for a conversation's next reply.

import { ServerError } from "./api.js";
import { scaled } from "./images.js";
import { pairResults } from "./results.js";
import { lackOfModel, modelNameOf, modelOf } from "./server.js";
import { temperatureIn, toolsIn } from "./settings.js";
import { seenUpTo } from "./tree.js";
import { argumentsOf, historyOf } from "./wire.js";

/** @import {Conversation} from "./conversation.js" */
/** @import {Content} from "./types.js" */

const NO_RESULT = "[This call was not answered.]";
const NO_CALL = "[The result of a tool call that is not in this conversation:]";

/** @type {(conversation: Conversation) => boolean} */
export const isBlind = (conversation) => modelOf(conversation)?.sees === false;

/** @type {(conversation: Conversation, parent: string) => Promise<object>} */
export async function requestFor(conversation, parent) {
  // A server of one model answers to any name, so it would not refuse this itself.
  const lack = lackOfModel(conversation);
  if (lack) throw new ServerError(lack, "model_not_found");
  const thinking = conversation.get("thinking");
  const tools = toolsIn(conversation.get("tools"));
  const prepare = isBlind(conversation) ? withoutImages : withScaledImages;
  return {
    model: modelNameOf(conversation) || undefined,
    temperature: temperatureIn(conversation.get("temperature")),
    enable_thinking: thinking ? thinking === "on" : undefined,
    tools: tools.length ? tools : undefined,
    messages: historyOf(
      inPairs(await Promise.all(seenUpTo(conversation, parent).map(prepare))),
      conversation.get("system"),
    ),
  };
}

/**
 * A model expects each call to have a result, and each result a call. So a note answers a call that
 * has none, and a result with no call goes as the user's. The server notes a call that was cut off.
 * @type {(contents: Content[]) => Content[]}
 */
function inPairs(contents) {
  // A reply that ended while it was thinking has said nothing.
  const said = contents.filter(
    ({ message }) => message.role !== "assistant" || message.content || message.tool_calls?.length,
  );
  const { unanswered, strays } = pairResults(said);
  /** @type {Content[]} */
  const paired = [];
  /** @type {Content[]} These follow the results that a reply does have. */
  const later = [];
  for (const content of said) {
    const { message, attachments } = content;
    if (message.role !== "tool") paired.push(...later.splice(0));
    if (!strays.has(content)) paired.push(content);
    else {
      const text = `${NO_CALL}\n${message.content}`;
      later.push({ message: { role: "user", content: text }, attachments });
    }
    for (const { id } of unanswered.get(content)?.filter(argumentsOf) ?? []) {
      later.push({ message: { role: "tool", tool_call_id: id, content: NO_RESULT } });
    }
  }
  return [...paired, ...later];
}

/** @type {(content: Content) => Promise<Content>} */
async function withoutImages({ message, attachments }) {
  return { message, attachments: attachments?.filter(({ url }) => !url) };
}

/**
 * An image that was imported, or stored by an earlier page, has not been scaled yet.
 * @type {(content: Content) => Promise<Content>}
 */
async function withScaledImages({ message, attachments = [] }) {
  const fitting = attachments.map(async ({ url, ...rest }) => ({
    ...rest,
    url: url && ((await scaled(url)) ?? url),
  }));
  return { message, attachments: await Promise.all(fitting) };
}
