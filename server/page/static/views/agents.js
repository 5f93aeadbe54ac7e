// The Agents view: how to start each coding agent on this server and the chosen model.

import { getJson } from "../state/api.js";
import { current } from "../state/conversations.js";
import { lackOfModel, modelOf, server } from "../state/server.js";
import { codeBlock } from "./code.js";
import { element, find } from "./dom.js";
import { morph } from "./morph.js";
import { count } from "./numbers.js";

/** @import {Model} from "../state/types.js" */
/** @typedef {{title: string, command: string, place: string, snippet: string}} Agent */

const page = find("section", "agents-view");
const url = new URL(".", location.href).href.replace(/\/$/, "");
let asked = "";

/** It asks again after each look at the server, which may have come back with other options. */
export async function drawAgents() {
  const model = modelOf(current);
  const question = JSON.stringify([model?.name, server.reachedAt, server.error?.message]);
  if (question === asked) return;
  asked = question;
  if (!model?.context || server.error) {
    const unknown = model && `The context of ${model.name} is not known yet.`;
    const cause = server.error?.message ?? model?.error ?? unknown ?? lackOfModel(current);
    return morph(page, [element("p", {}, cause)]);
  }
  const nodes = await sections(model).catch((error) => [element("p", {}, error.message)]);
  if (question === asked) morph(page, nodes);
}

/** @param {Model} model */
async function sections({ name, context, sees }) {
  /** @type {{least_context: number, has_key: boolean, agents: Agent[]}} */
  const answer = await getJson("page/agents", { url, name, context, sees: Boolean(sees) });
  const least = answer.least_context;
  const advice = [
    `${name} has a context of ${count(context)} tokens.`,
    Number(context) < least && `Agents need more: start the server with -c ${least} if you can.`,
    answer.has_key && "Set GLMTOOL_API_KEY to the server's key first.",
  ];
  return [
    element("p", {}, advice.filter(Boolean).join(" ")),
    ...answer.agents.flatMap(({ title, command, place, snippet }) => [
      element("h2", {}, title),
      codeBlock(command),
      element("p", {}, `Or, without glmtool, in ${place}:`),
      codeBlock(snippet),
    ]),
    element("h2", {}, "Any client of OpenAI's API"),
    codeBlock(`Base URL: ${url}/v1\nModel: ${name}`),
  ];
}
