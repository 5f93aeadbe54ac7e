// Drives a server with Ollama's JavaScript client, and prints what came back as JSON.

import { createRequire } from "node:module";

const [library, host, given] = process.argv.slice(2);
const { Ollama } = createRequire(import.meta.url)(library);
const { tools, question, image, format } = JSON.parse(given);
const client = new Ollama({ host, headers: { Authorization: "Bearer secret" } });

async function chat(request) {
  const answer = await client.chat(request);
  const message = { role: "assistant", content: "", thinking: "", tool_calls: [] };
  let last;
  for await (last of request.stream ? answer : [answer]) {
    message.content += last.message.content;
    message.thinking += last.message.thinking ?? "";
    message.tool_calls.push(...(last.message.tool_calls ?? []));
  }
  return { ...last, message };
}

const results = [];
for (const stream of [false, true]) {
  const messages = [question];
  const { message: calling } = await chat({ model: "talk", messages, tools, think: true, stream });
  messages.push(calling, { role: "tool", tool_name: "weather", content: "Clear" });
  const { message: answering } = await chat({ model: "talk", messages, tools, stream });
  const hello = { role: "user", content: "Hello" };
  const { message: shaped } = await chat({ model: "talk", messages: [hello], format, stream });
  const counts = [];
  for (const images of [undefined, [new Uint8Array(Buffer.from(image, "base64"))]]) {
    const request = { model: "see", messages: [{ ...hello, images }], options: { num_predict: 1 } };
    counts.push((await chat({ ...request, stream })).prompt_eval_count);
  }
  results.push({ calling, answering, shaped, counts });
}
const { embeddings } = await client.embed({ model: "bert", input: ["a b"] });
const names = (await client.list()).models.map((model) => model.name);
console.log(JSON.stringify({ results, embeddings, names }));
