"""The task is a Pydantic AI agent, as in the library's docs. With `sdk`, it calls the SDK on aiohttp by hand."""

import json
import sys
from pathlib import Path

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected

rows = [json.loads(line) for line in Path("cases.jsonl").read_text().splitlines()]
cases = [Case(name=row["id"], inputs=row["input"], expected_output=row["expected"]) for row in rows]
system = Path("prompt.md").read_text()

if sys.argv[1] == "sdk":
    from anthropic import AsyncAnthropic, DefaultAioHttpClient

    client = AsyncAnthropic(http_client=DefaultAioHttpClient())

    async def route(ticket: str) -> str:
        turn = {"role": "user", "content": ticket}
        reply = await client.messages.create(model="claude-sonnet-5", max_tokens=64, system=system, messages=[turn])
        return reply.content[0].text

else:
    from pydantic_ai import Agent

    agent = Agent("anthropic:claude-sonnet-5", instructions=system, model_settings={"max_tokens": 64})

    async def route(ticket: str) -> str:
        return (await agent.run(ticket)).output


dataset = Dataset(name="router", cases=cases, evaluators=[EqualsExpected()])
print(dataset.evaluate_sync(route, max_concurrency=64, progress=False).averages().assertions)
