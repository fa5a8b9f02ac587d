import { readFileSync } from "node:fs";
import { BedrockRuntimeClient, ConverseCommand, ConverseStreamCommand } from "@aws-sdk/client-bedrock-runtime";

const streamed = readFileSync(0, "utf8").includes("streamed");
const client = new BedrockRuntimeClient({ region: "eu-west-1" });
const messages = [{ role: "user", content: [{ text: "oak" }] }];
const ask = {
  modelId: "global.anthropic.claude-haiku-4-5-20251001-v1:0",
  system: [{ text: "Classify." }],
  toolConfig: { tools: [{ toolSpec: { name: "lookup", inputSchema: { json: { type: "object" } } } }] },
  messages,
};

async function turn() {
  if (!streamed) return (await client.send(new ConverseCommand(ask))).output.message.content[0];
  let use;
  let text = "";
  for await (const event of (await client.send(new ConverseStreamCommand(ask))).stream) {
    use ??= event.contentBlockStart?.start.toolUse;
    text += event.contentBlockDelta?.delta.text ?? event.contentBlockDelta?.delta.toolUse.input ?? "";
  }
  return use ? { toolUse: { ...use, input: JSON.parse(text) } } : { text };
}

let block;
while ((block = await turn()).toolUse) {
  const toolResult = { toolUseId: block.toolUse.toolUseId, content: [{ text: "oak is a tree" }] };
  messages.push({ role: "assistant", content: [block] }, { role: "user", content: [{ toolResult }] });
}
console.log(block.text);
