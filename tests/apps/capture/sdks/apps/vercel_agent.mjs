import { readFileSync } from "node:fs";
import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const way = readFileSync(0, "utf8");
const result = await (way.includes("streamed") ? streamText : generateText)({
  model: way.includes("responses") ? openai("gpt-4o-mini") : openai.chat("gpt-4o-mini"),
  system: "Classify.",
  prompt: "oak",
  tools: { lookup: tool({ inputSchema: z.object({ word: z.string() }), execute: ({ word }) => `${word} is a tree` }) },
  stopWhen: stepCountIs(3),
});
console.log(await result.text);
