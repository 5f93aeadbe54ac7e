// Builds the request for a conversation's next reply.

import { ServerError } from "./api.js";
import { scaled } from "./images.js";
import { lackOfModel, modelNameOf, modelOf } from "./server.js";
import { seenUpTo } from "./tree.js";
import { historyOf, toolsIn } from "./wire.js";

/** @import {Conversation} from "./conversation.js" */
/** @import {Content} from "./types.js" */

/** @type {(conversation: Conversation) => boolean} */
export const isBlind = (conversation) => modelOf(conversation)?.sees === false;

/** @type {(conversation: Conversation, parent: string) => Promise<object>} */
export async function requestFor(conversation, parent) {
  // A server of one model answers to any name, so it would not refuse this itself.
  const lack = lackOfModel(conversation);
  if (lack) throw new ServerError(lack, "model_not_found");
  const [temperature, thinking] = [conversation.get("temperature"), conversation.get("thinking")];
  const tools = toolsIn(conversation.get("tools"));
  const prepare = isBlind(conversation) ? withoutImages : withScaledImages;
  return {
    model: modelNameOf(conversation) || undefined,
    temperature: temperature ? Number(temperature) : undefined,
    enable_thinking: thinking ? thinking === "on" : undefined,
    tools: tools.length ? tools : undefined,
    messages: historyOf(
      await Promise.all(seenUpTo(conversation, parent).map(prepare)),
      conversation.get("system"),
    ),
  };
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
