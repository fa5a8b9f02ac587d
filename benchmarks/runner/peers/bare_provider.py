"""The floor for one provider: its SDK on aiohttp, with no storage and no report. The argument is a model's id."""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

PREFIX, _, MODEL = sys.argv[1].partition(":")


def connect() -> Any:
    if PREFIX == "openai":
        import openai

        return openai.AsyncOpenAI(http_client=openai.DefaultAioHttpClient())
    import anthropic

    http = anthropic.DefaultAioHttpClient()
    if PREFIX == "vertex":
        return anthropic.AsyncAnthropicVertex(access_token=os.environ["CLOUDSDK_AUTH_ACCESS_TOKEN"], http_client=http)
    return (anthropic.AsyncAnthropicBedrock if PREFIX == "bedrock" else anthropic.AsyncAnthropicFoundry)(
        http_client=http
    )


async def ask(client: Any, system: str, text: str) -> str:
    turn = {"role": "user", "content": text}
    if PREFIX == "openai":
        messages = [{"role": "system", "content": system}, turn]
        completion = await client.chat.completions.create(model=MODEL, max_tokens=64, messages=messages)
        return completion.choices[0].message.content
    return (await client.messages.create(model=MODEL, max_tokens=64, system=system, messages=[turn])).content[0].text


async def main() -> None:
    cases = [json.loads(line) for line in Path("cases.jsonl").read_text().splitlines()]
    system, waiting, passed = Path("prompt.md").read_text(), iter(cases), list[bool]()

    async def work(client: Any) -> None:
        for case in waiting:
            passed.append(await ask(client, system, case["input"]) == case["expected"])

    async with connect() as client:
        await asyncio.gather(*(work(client) for _ in range(64)))
    print(sum(passed) / len(cases))


asyncio.run(main())
