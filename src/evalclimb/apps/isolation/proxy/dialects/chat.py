"""OpenAI's Chat Completions, as a program asks for them. Reading a completion is the `openai:` provider's job."""

import time
import uuid
from collections.abc import Iterator, Mapping

from evalclimb.apps.isolation.proxy.dialects.dialect import DONE, Dialect, Stage, blocks_of, stated, text_block
from evalclimb.core.json_values import as_object, pick
from evalclimb.core.messages.content import encoded, listed
from evalclimb.core.records import Json
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.text import to_json
from evalclimb.providers.openai.replies import Chunks, from_completion
from evalclimb.providers.prices import objects_in, usage_of
from evalclimb.providers.provider import EFFORTS

_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_FINISHES = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}


class Chat(Dialect):
    converses = True

    def request(self, own: Json) -> Json:
        system: list[Json] = []
        messages: list[Json] = []
        for turn in own["messages"]:
            role, blocks = "assistant" if turn["role"] == "assistant" else "user", _blocks(turn)
            if turn["role"] in ("system", "developer"):
                system += blocks
            elif messages and messages[-1]["role"] == role:
                messages[-1]["content"] += blocks
            elif blocks:
                messages.append({"role": role, "content": blocks})
        tools, effort = list(map(_tool, objects_in(own.get("tools")))), own.get("reasoning_effort")
        schema = pick(own, "response_format.json_schema.schema")
        config = stated(
            effort=effort if effort in EFFORTS else None, format=schema and {"type": "json_schema", "schema": schema}
        )
        return stated(
            system=system or None,
            messages=messages,
            tools=tools or None,
            tool_choice=_tool_choice(own) if tools else None,
            output_config=config or None,
            max_tokens=own.get("max_completion_tokens") or own.get("max_tokens"),
            stop_sequences=list(listed(own["stop"])) if own.get("stop") else None,
            temperature=own.get("temperature"),
            top_p=own.get("top_p"),
        )

    def message(self, reply: Json, headers: Mapping[str, str]) -> Json:
        """A server's own word for a stop, or none, is an ordinary end: the program has its answer all the same."""
        choice: Json = reply["choices"][0]
        message = from_completion(
            reply | {"choices": [choice | {"finish_reason": choice.get("finish_reason") or "stop"}]}
        )
        return message if message["stop_reason"] in _FINISHES else message | {"stop_reason": "end_turn"}

    def gathered(self, events: list[Json]) -> Json:
        chunks = Chunks()
        for event in events:
            chunks.add(event)
        ended = any(self.stage(event) == "ending" for event in reversed(events))
        return self.message(chunks.completion(), {}) | ({} if ended else {"stop_reason": None})

    def stage(self, event: Json) -> Stage:
        choices = objects_in(event.get("choices"))
        if event is DONE or any(choice.get("finish_reason") for choice in choices):
            return "ending"
        deltas: Iterator[Json] = (choice.get("delta") or {} for choice in choices)
        return "content" if any(x for delta in deltas for name, x in delta.items() if name != "role") else "opening"

    def overridden(self, own: Json, api: ApiSettings, before: Json, after: Json) -> Json:
        limit = {"max_tokens" if "max_tokens" in own else "max_completion_tokens": api.max_tokens}
        effort = "none" if api.thinking == "disabled" else api.effort
        return own | stated(reasoning_effort=effort, **limit) | api.params

    def obstacle(self, own: Json) -> str | None:
        asked = [name for name in ("audio", "functions", "logprobs", "web_search_options") if own.get(name)]
        asked += ["n"] if (own.get("n") or 1) > 1 else []
        asked += (tool["type"] for tool in objects_in(own.get("tools")) if tool["type"] != "function")
        return f"`{asked[0]}`" if asked else None

    def reply(self, message: Json, own: Json) -> Json:
        tokens, content = usage_of(message), message["content"]
        read = tokens.input_tokens + tokens.cache_read_tokens + tokens.cache_write_tokens
        calls = [
            {"id": x["id"], "type": "function", "function": {"name": x["name"], "arguments": to_json(x["input"])}}
            for x in content
            if x["type"] == "tool_use"
        ]
        text = "".join(block["text"] for block in content if block["type"] == "text")
        said = {"role": "assistant", "content": text or (None if calls else "")} | stated(tool_calls=calls or None)
        return {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": message.get("model", ""),
            "choices": [{"index": 0, "message": said, "finish_reason": _FINISHES.get(message["stop_reason"], "stop")}],
            "usage": {
                "prompt_tokens": read,
                "prompt_tokens_details": {"cached_tokens": tokens.cache_read_tokens},
                "completion_tokens": tokens.output_tokens,
                "total_tokens": read + tokens.output_tokens,
            },
        }

    def events(self, message: Json, own: Json) -> Iterator[Json]:
        reply = self.reply(message, own)
        (choice,), head = reply["choices"], reply | {"object": "chat.completion.chunk", "usage": None}
        calls = [call | {"index": index} for index, call in enumerate(choice["message"].get("tool_calls", ()))]
        delta = choice["message"] | stated(tool_calls=calls or None)
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
        yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
        if pick(own, "stream_options.include_usage"):
            yield head | {"choices": [], "usage": reply["usage"]}


def _blocks(turn: Json) -> list[Json]:
    blocks = [_block(part) for part in blocks_of(turn.get("content")) if part.get("text") != ""]
    if turn["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": turn.get("tool_call_id", ""), "content": blocks}]
    for call in objects_in(turn.get("tool_calls")):
        asked: Json = call.get("function") or call["custom"]
        given = as_object(asked.get("arguments")) or stated(input=asked.get("input"))
        blocks.append({"type": "tool_use", "id": call.get("id", ""), "name": asked["name"], "input": given})
    return blocks


def _block(part: Json) -> Json:
    match part:
        case {"text": str(text)} | {"refusal": str(text)}:
            return text_block(text)
        case {"image_url": {"url": str(url)} | str(url)} if not url.startswith("data:"):
            return {"type": "image", "source": {"type": "url", "url": url}}
        case {"image_url": {"url": str(url)} | str(url)} | {"file": {"file_data": str(url)}}:
            head, _, data = url.rpartition(",")
            return encoded(data, head.removeprefix("data:").partition(";")[0]).block
        case _:
            return {"type": "part", **part}


def _tool(tool: Json) -> Json:
    function: Json = tool.get("function") or tool.get("custom") or {"name": tool["type"]}
    schema: Json = function.get("parameters") or {"type": "object", "properties": {}}
    return stated(name=function["name"], description=function.get("description") or None, input_schema=schema)


def _tool_choice(own: Json) -> Json | None:
    asked, serial = own.get("tool_choice"), own.get("parallel_tool_calls") is False
    name, kind = pick(asked, "function.name"), _CHOICES.get(str(asked), "auto")
    choice = stated(
        type="tool" if name else kind, name=name, disable_parallel_tool_use=(serial and kind != "none") or None
    )
    return choice if asked or serial else None
