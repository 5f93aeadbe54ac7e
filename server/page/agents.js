// How to start each coding agent on this server and the chosen model.

import { getJson, hasKey } from "./api.js";
import { byId, codeBlock, element } from "./dom.js";

export async function showAgents({ name, context, sees }) {
  const url = new URL(".", location).href.replace(/\/$/, "");
  const model = { url, name, has_key: hasKey(), ...(context && { context, sees }) };
  const { least_context: least, agents } = await getJson("page/agents", model);
  const advice = [
    `Agents need a long context: start the server with -c ${least} or more.`,
    !context && "This model is not loaded, so check the context below against -c.",
    hasKey() && "Set GLMTOOL_API_KEY to the server's key first.",
  ];
  const section = ({ title, command, place, snippet }) => [
    element("h2", {}, title),
    codeBlock(command),
    element("p", {}, `Or, without glmtool, in ${place}:`),
    codeBlock(snippet),
  ];
  byId("agents-view").replaceChildren(
    element("p", {}, advice.filter(Boolean).join(" ")),
    ...agents.flatMap(section),
    element("h2", {}, "Any client of OpenAI's API"),
    codeBlock(`Base URL: ${url}/v1\nModel: ${name}`),
  );
}
