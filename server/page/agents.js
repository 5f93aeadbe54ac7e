// The settings to paste into each coding agent, for this server and the chosen model.

import { hasKey } from "./api.js";
import { byId, codeBlock, element } from "./dom.js";

const CONTEXT_UNTIL_LOADED = 32768;
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const json = (value) => JSON.stringify(value, null, 2);

export function showAgents({ name, context }) {
  const server = {
    url: new URL(".", location).href.replace(/\/$/, ""),
    name,
    context: context ?? CONTEXT_UNTIL_LOADED,
  };
  const advice = [
    "Agents need a long context: start the server with -c 65536 or more.",
    !context && "This model is not loaded, so check the context below against -c.",
    hasKey() && "Set GLMTOOL_API_KEY to the server's key first.",
  ];
  const section = (title, text) => [element("h2", {}, title), codeBlock(text)];
  byId("agents-view").replaceChildren(
    element("p", {}, advice.filter(Boolean).join(" ")),
    ...section("Claude Code, in a shell", claudeCode(server)),
    ...section("Codex, in ~/.codex/config.toml", codex(server)),
    ...section("OpenCode, in opencode.json", openCode(server)),
    ...section("Any client of OpenAI's API", `Base URL: ${server.url}/v1\nModel: ${name}`),
  );
}

function claudeCode({ url, name, context }) {
  return `export ANTHROPIC_BASE_URL=${quoted(url)}
export ANTHROPIC_AUTH_TOKEN=${hasKey() ? '"$GLMTOOL_API_KEY"' : "unused"}
export ANTHROPIC_MODEL=${quoted(name)}
export ANTHROPIC_DEFAULT_HAIKU_MODEL=${quoted(name)}
export CLAUDE_CODE_MAX_CONTEXT_TOKENS=${context}
export CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1
claude --disallowedTools WebSearch`;
}

function codex({ url, name, context }) {
  return `model = ${json(name)}
model_provider = "glmtool"
model_context_window = ${context}
show_raw_agent_reasoning = true

[model_providers.glmtool]
name = "glmtool"
base_url = ${json(`${url}/v1`)}
wire_api = "responses"${hasKey() ? '\nenv_key = "GLMTOOL_API_KEY"' : ""}`;
}

function openCode({ url, name, context }) {
  const glmtool = {
    npm: "@ai-sdk/openai-compatible",
    options: { baseURL: `${url}/v1`, ...(hasKey() && { apiKey: "{env:GLMTOOL_API_KEY}" }) },
    models: { [name]: { limit: { context, output: Math.min(16384, Math.floor(context / 2)) } } },
  };
  return json({ provider: { glmtool } });
}
