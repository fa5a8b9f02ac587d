// Answers one question about shipments: the question on standard input, the answer on standard output.
import { text } from "node:stream/consumers";
import { listShipments } from "./warehouse.mjs";

const SYSTEM = `You answer questions about our depots' shipments. All dates are in 2026.
End with a line that has "Answer:" and one number.`;

const TOOLS = [
  {
    name: "shipments",
    description: "Every shipment from a depot, optionally from a first day to a last day, both included.",
    input_schema: {
      type: "object",
      properties: {
        depot: { type: "string", enum: ["north", "south", "east", "west"] },
        first_day: { type: "string", description: "YYYY-MM-DD" },
        last_day: { type: "string", description: "YYYY-MM-DD" },
      },
      required: ["depot"],
    },
  },
];

function shipments({ depot, first_day, last_day }) {
  return listShipments({ depot, from: first_day, before: last_day }).rows;
}

async function send(messages) {
  const response = await fetch(`${process.env.ANTHROPIC_BASE_URL ?? "https://api.anthropic.com"}/v1/messages`, {
    method: "POST",
    headers: {
      authorization: `Bearer ${process.env.ANTHROPIC_API_KEY}`,
      "anthropic-version": "2026-10-21",
      "content-type": "application/json",
    },
    body: JSON.stringify({
      model: "claude-sonnet-5",
      max_tokens: 4096,
      output_config: { effort: "low" },
      system: SYSTEM,
      tools: TOOLS,
      messages,
    }),
  });
  if (!response.ok) throw new Error(`${response.status}: ${await response.text()}`);
  return response.json();
}

async function answer(question) {
  const messages = [{ role: "user", content: question }];
  for (let turn = 0; turn < 8; turn++) {
    const { content } = await send(messages);
    const uses = content.filter((block) => block.type === "tool_use");
    if (uses.length === 0) return content.map((block) => block.text ?? "").join("");
    const results = uses.map((use) => ({
      type: "tool_result",
      tool_use_id: use.id,
      content: JSON.stringify(shipments(use.input)),
    }));
    messages.push({ role: "assistant", content }, { role: "user", content: results });
  }
  throw new Error("No answer after 8 turns.");
}

console.log(await answer(await text(process.stdin)));
