"""The floor: the SDK on aiohttp, with no storage and no report."""

import asyncio
import json
from pathlib import Path

from anthropic import AsyncAnthropic, DefaultAioHttpClient


async def main() -> None:
    cases = [json.loads(line) for line in Path("cases.jsonl").read_text().splitlines()]
    system, waiting, passed = Path("prompt.md").read_text(), iter(cases), list[bool]()

    async def work(client: AsyncAnthropic) -> None:
        for case in waiting:
            turn = {"role": "user", "content": case["input"]}
            reply = await client.messages.create(model="claude-sonnet-5", max_tokens=64, system=system, messages=[turn])
            passed.append(reply.content[0].text == case["expected"])

    async with AsyncAnthropic(http_client=DefaultAioHttpClient()) as client:
        await asyncio.gather(*(work(client) for _ in range(64)))
    print(sum(passed) / len(cases))


asyncio.run(main())
