"""Reading a reply of Chat Completions, whole or streamed, as a Messages API message."""

import json
import uuid
from collections import defaultdict
from typing import Any

from evalclimb.core.errors import TryAgain
from evalclimb.core.json_values import parse_json, pick
from evalclimb.core.messages.content import listed
from evalclimb.core.records import Json
from evalclimb.providers.prices import UNCOUNTED, objects_in
from evalclimb.providers.provider import read_message

REASONING_FIELDS = ("reasoning_content", "reasoning")
"""Where servers put a model's thinking. A thinking block has the field's name as its signature, to go back there."""
_STOP_REASONS = {
    **dict.fromkeys(("stop", "eos", "eos_token", "stop_sequence", "tool_calls", "function_call"), "end_turn"),
    **dict.fromkeys(("length", "model_length"), "max_tokens"),
    "content_filter": "refusal",
}


def from_completion(completion: Json) -> Json:
    """The message of a completion's first choice. A malformed one is a failed try, and never an answer."""
    try:
        choice = completion["choices"][0]
        said, finish = choice["message"], choice["finish_reason"]
        content = _blocks(said)
        stop_reason = "refusal" if said.get("refusal") else _STOP_REASONS.get(finish, finish)
        message = {
            "id": completion.get("id") or f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": completion.get("model") or "",
            "content": content,
            "stop_reason": "tool_use" if stop_reason == "end_turn" and said.get("tool_calls") else stop_reason,
            "stop_sequence": None,
            "usage": _usage(completion.get("usage")),
        }
    except (LookupError, TypeError, AttributeError):
        raise TryAgain("the reply is not a chat completion", billed=True) from None
    if finish == "error":
        raise TryAgain("the reply broke off with an error", billed=True)
    return read_message(json.dumps(message).encode())


def _blocks(said: Json) -> list[Json]:
    blocks: list[Json] = []
    if field := next((name for name in REASONING_FIELDS if said.get(name) and isinstance(said[name], str)), None):
        blocks.append({"type": "thinking", "thinking": said[field], "signature": field})
    if text := _text(said.get("content") or said.get("refusal")):
        blocks.append({"type": "text", "text": text})
    return [*blocks, *map(_tool_use, said.get("tool_calls") or ())]


def _text(content: Any) -> str:
    """Some servers answer with a list of parts."""
    return "".join(part if isinstance(part, str) else pick(part, "text") or "" for part in listed(content))


def _tool_use(call: Json) -> Json:
    written = call["function"].get("arguments") or "{}"
    arguments = parse_json(written) if isinstance(written, str) else written
    return {
        "type": "tool_use",
        "id": call.get("id") or f"call_{uuid.uuid4().hex[:24]}",
        "name": call["function"]["name"],
        # Broken arguments are the model's mistake, which the tool then reports to it.
        "input": arguments if isinstance(arguments, dict) else {"invalid_json": written},
        **({"extra_content": call["extra_content"]} if call.get("extra_content") else {}),  # Gemini wants it back.
    }


def _usage(usage: Json | None) -> Json:
    """Chat Completions counts cached tokens inside the prompt, and Gemini counts thinking only in the total."""
    if not usage or usage.get("prompt_tokens") is None:
        return {"input_tokens": 0, "output_tokens": 0, UNCOUNTED: True}
    prompt = usage["prompt_tokens"]
    read = min(prompt, pick(usage, "prompt_tokens_details.cached_tokens") or 0)
    written = min(prompt - read, pick(usage, "prompt_tokens_details.cache_write_tokens") or 0)
    return {
        "input_tokens": prompt - read - written,
        "output_tokens": max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - prompt),
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
    }


class Chunks:
    """Gathers the completion of one streamed reply's first choice."""

    def __init__(self) -> None:
        self._head: Json = {}
        self._finish: str | None = None
        self._texts = defaultdict[str, list[str]](list)
        self._calls: dict[object, Json] = {}

    def add(self, chunk: Json) -> str:
        """Take a chunk in, and return what the model wrote in it."""
        self._head |= {name: chunk[name] for name in ("id", "model", "usage") if chunk.get(name)}
        choice: Json = next((one for one in objects_in(chunk.get("choices")) if not one.get("index")), dict[str, Any]())
        self._finish = choice.get("finish_reason") or self._finish
        delta: Json = choice.get("delta") or {}
        written = ""
        for name in ("content", "refusal", *REASONING_FIELDS):
            self._texts[name].append(text := _text(delta.get(name)))
            written += text
        for part in listed(delta.get("tool_calls") or ()):
            call = self._calls.setdefault(part.get("index", part.get("id")), {"function": {"arguments": ""}})
            call |= {name: value for name, value in part.items() if value and name not in ("index", "function")}
            call["function"]["name"] = pick(part, "function.name") or call["function"].get("name")
            call["function"]["arguments"] += (text := pick(part, "function.arguments") or "")
            written += text
        return written

    def completion(self) -> Json:
        """The completion so far. Its `finish_reason` is None until the model has stopped."""
        texts = {name: "".join(pieces) for name, pieces in self._texts.items()}
        message = {"role": "assistant", **texts, "tool_calls": list(self._calls.values())}
        return self._head | {"choices": [{"index": 0, "message": message, "finish_reason": self._finish}]}
