"""Answers a guest's question from the campsite's handbook."""

from pathlib import Path

import anthropic
from retriever import retrieve

PROMPT = Path(__file__).with_name("prompt.md").read_text("utf-8")
client = anthropic.Anthropic()


def answer(question: str) -> str:
    passages = "".join(f"<passage>\n{section.strip()}\n</passage>\n" for section in retrieve(question))
    reply = client.messages.create(
        model="claude-haiku-5-5",
        max_tokens=2000,
        system=PROMPT,
        messages=[{"role": "user", "content": f"{passages}\nQuestion: {question}"}],
    )
    return "".join(block.text for block in reply.content if block.type == "text")
