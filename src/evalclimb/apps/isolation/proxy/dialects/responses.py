"""OpenAI's Responses API. A request is read by way of Chat Completions, which has a form for nearly all of it."""

import time
import uuid
from collections.abc import Iterator, Mapping

from evalclimb.apps.isolation.proxy.dialects.chat import Chat
from evalclimb.apps.isolation.proxy.dialects.dialect import Dialect, Stage, stated, text_block, usage_from
from evalclimb.core.json_values import as_object, pick
from evalclimb.core.messages.content import plain
from evalclimb.core.records import Json
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.text import to_json
from evalclimb.providers.prices import objects_in, usage_of

_ENDINGS = ("response.completed", "response.incomplete")
_OPENINGS = ("response.created", "response.queued", "response.in_progress", None)
_CUT_SHORT = {"max_output_tokens": "max_tokens", "content_filter": "refusal"}
_READ_ITEMS = ("message", "function_call", "function_call_output", "reasoning")
_ECHOED = ("instructions", "max_output_tokens", "previous_response_id", "temperature", "top_p", "text", "metadata")


class Responses(Dialect):
    converses = True

    def __init__(self) -> None:
        self._items: dict[str, Json] = {}
        """Each output item of this trial by id, since a later request may only refer to it."""
        self._histories: dict[str, list[Json]] = {}
        """The items that each response of this trial continued and gave."""

    def request(self, own: Json) -> Json:
        messages: list[Json] = [{"role": "system", "content": own["instructions"]}] if own.get("instructions") else []
        for item in self._history(own):
            _add_item(messages, item)
        form: Json = pick(own, "text.format") or {}
        choice, functions = own.get("tool_choice"), (x for x in objects_in(own.get("tools")) if x["type"] == "function")
        chat = stated(
            model=own.get("model", ""),
            messages=messages,
            tools=[{"type": "function", "function": tool} for tool in functions] or None,
            tool_choice={"type": "function", "function": choice} if pick(choice, "name") else choice,
            response_format={"type": form["type"], "json_schema": form} if form else None,
            max_completion_tokens=own.get("max_output_tokens"),
            reasoning_effort=pick(own, "reasoning.effort"),
            **{name: own.get(name) for name in ("temperature", "top_p", "parallel_tool_calls")},
        )
        return Chat().request(chat)

    def remember(self, own: Json, reply: Json) -> None:
        """Keep a reply's items, so that a request which builds on them can be read whole."""
        output = objects_in(reply.get("output"))
        self._items |= {item["id"]: item for item in output if "id" in item}
        self._histories[str(reply.get("id"))] = [*self._history(own), *output]

    def _history(self, own: Json) -> list[Json]:
        given = own.get("input")
        items = [{"role": "user", "content": given}] if isinstance(given, str) else objects_in(given)
        known = (self._items.get(x.get("id", ""), x) if x.get("type") == "item_reference" else x for x in items)
        return [*self._histories.get(own.get("previous_response_id", ""), ()), *known]

    def message(self, reply: Json, headers: Mapping[str, str]) -> Json:
        output, counts = objects_in(reply["output"]), reply.get("usage") or dict[str, int]()
        content = [block for item in output for block in _blocks(item)]
        details: Json = pick(counts, "input_tokens_details") or {}
        cached, stored = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
        read = counts["input_tokens"] - cached - stored if "input_tokens" in counts else None
        usage = usage_from(read, counts.get("output_tokens"), cached, stored)
        if searches := sum(item["type"] == "web_search_call" for item in output):
            usage["server_tool_use"] = {"web_search_requests": searches}
        refused = any(part["type"] == "refusal" for item in output for part in objects_in(item.get("content")))
        stop = "refusal" if refused else "tool_use" if any(x["type"] == "tool_use" for x in content) else "end_turn"
        stop = _CUT_SHORT.get(pick(reply, "incomplete_details.reason"), stop)
        return stated(id=reply.get("id"), model=reply.get("model"), content=content, stop_reason=stop, usage=usage)

    def gathered(self, events: list[Json]) -> Json:
        if reply := self.ending(events):
            return self.message(reply, {})
        said = "".join(event["delta"] for event in events if event.get("type") == "response.output_text.delta")
        return {"content": [text_block(said)], "stop_reason": None}

    @staticmethod
    def ending(events: list[Json]) -> Json:
        """The whole reply that ends a stream, or an empty one. Some servers leave its items to the earlier events."""
        reply: Json = next((x["response"] for x in reversed(events) if x.get("type") in _ENDINGS), dict[str, object]())
        items = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
        return reply and reply | {"output": reply.get("output") or items}

    def stage(self, event: Json) -> Stage:
        kind = event.get("type")
        return "ending" if kind in _ENDINGS else "opening" if kind in _OPENINGS else "content"

    def overridden(self, own: Json, api: ApiSettings, before: Json, after: Json) -> Json:
        effort = "none" if api.thinking == "disabled" else api.effort
        reasoning = effort and {**(as_object(own.get("reasoning")) or {}), "effort": effort}
        return own | stated(reasoning=reasoning, max_output_tokens=api.max_tokens) | api.params

    def obstacle(self, own: Json) -> str | None:
        kinds = [tool["type"] for tool in objects_in(own.get("tools")) if tool["type"] != "function"]
        kinds += (kind for item in self._history(own) if (kind := item.get("type", "message")) not in _READ_ITEMS)
        kinds += (name for name in ("conversation", "prompt", "background") if own.get(name))
        if (earlier := own.get("previous_response_id")) and earlier not in self._histories:
            kinds.append("previous_response_id")
        return f"`{kinds[0]}`" if kinds else None

    def reply(self, message: Json, own: Json) -> Json:
        tokens = usage_of(message)
        read = tokens.input_tokens + tokens.cache_read_tokens + tokens.cache_write_tokens
        cut = next((reason for reason, stop in _CUT_SHORT.items() if stop == message["stop_reason"]), None)
        reply = {name: own.get(name) for name in _ECHOED} | {
            "id": f"resp_{uuid.uuid4().hex}",
            "object": "response",
            "created_at": int(time.time()),
            "model": message.get("model", ""),
            "status": "incomplete" if cut else "completed",
            "error": None,
            "incomplete_details": cut and {"reason": cut},
            "output": [_item(block) for block in message["content"] if block["type"] in ("text", "tool_use")],
            "parallel_tool_calls": own.get("parallel_tool_calls", True),
            "tool_choice": own.get("tool_choice", "auto"),
            "tools": own.get("tools", []),
            "usage": {
                "input_tokens": read,
                "input_tokens_details": {"cached_tokens": tokens.cache_read_tokens},
                "output_tokens": tokens.output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": read + tokens.output_tokens,
            },
        }
        self.remember(own, reply)
        return reply

    def events(self, message: Json, own: Json) -> Iterator[Json]:
        for number, (kind, data) in enumerate(_events(self.reply(message, own))):
            yield {"type": f"response.{kind}", "sequence_number": number, **data}

    def error_event(self, error: Json) -> Json:
        return {
            "type": "error",
            "sequence_number": 0,
            "code": error["type"],
            "message": error["message"],
            "error": error,
        }


def _add_item(messages: list[Json], item: Json) -> None:
    """Add an input item to the messages of Chat Completions."""
    match item.get("type", "message"):
        case "message":
            messages.append({"role": item["role"], "content": _parts(item["content"])})
        case "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            function = {"name": item["name"], "arguments": item["arguments"]}
            messages[-1].setdefault("tool_calls", []).append(
                {"id": item["call_id"], "type": "function", "function": function}
            )
        case "function_call_output":
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": _parts(item["output"])})
        case "reasoning":
            pass
        case kind:
            messages.append({"role": "user" if kind.endswith("output") else "assistant", "content": plain(item)})


def _parts(content: object) -> str | list[Json]:
    return content if isinstance(content, str) else list(map(_part, objects_in(content)))


def _part(part: Json) -> Json:
    match part:
        case {"text": str(text)} | {"refusal": str(text)}:
            return text_block(text)
        case {"type": "input_image", "image_url": str(url)}:
            return {"type": "image_url", "image_url": {"url": url}}
        case {"type": "input_file", "file_data": str()}:
            return {"type": "file", "file": part}
        case _:
            return part


def _blocks(item: Json) -> list[Json]:
    """An output item as a message's blocks."""
    match item["type"]:
        case "message":
            return list(map(_part, objects_in(item["content"])))
        case "reasoning":
            said = "\n\n".join(x["text"] for x in objects_in(item.get("content") or item.get("summary")))
            return [{"type": "thinking", "thinking": said, "signature": ""}] if said else []
        case "function_call" | "custom_tool_call":
            given = item.get("arguments", item.get("input"))
            arguments = as_object(given or "{}")
            use = {"type": "tool_use", "id": item["call_id"], "name": item["name"]}
            return [use | {"input": {"input": given} if arguments is None else arguments}]
        case str(kind) if kind.endswith("_call"):
            given = as_object(item.get("arguments")) or item.get("action") or stated(queries=item.get("queries"))
            name = item.get("name") or kind.removesuffix("_call")
            return [{"type": "server_tool_use", "id": item.get("id", ""), "name": name, "input": given}]
        case _:
            return []


def _item(block: Json) -> Json:
    if block["type"] == "tool_use":
        call = {"call_id": block["id"], "name": block["name"], "arguments": to_json(block["input"])}
        return {"type": "function_call", "id": f"fc_{uuid.uuid4().hex}", "status": "completed", **call}
    part: Json = {"type": "output_text", "text": block["text"], "annotations": []}
    said = {"role": "assistant", "content": [part]}
    return {"type": "message", "id": f"msg_{uuid.uuid4().hex}", "status": "completed", **said}


def _events(reply: Json) -> Iterator[tuple[str, Json]]:
    yield "created", {"response": reply | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(reply["output"]):
        place: Json = {"output_index": index, "item_id": item["id"]}
        empty: Json = {"arguments": ""} if "arguments" in item else {"content": []}
        yield "output_item.added", {"output_index": index, "item": item | empty | {"status": "in_progress"}}
        if "arguments" in item:
            yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
            yield "function_call_arguments.done", place | {"name": item["name"], "arguments": item["arguments"]}
        else:
            part, place = item["content"][0], place | {"content_index": 0}
            yield "content_part.added", place | {"part": part | {"text": ""}}
            yield "output_text.delta", place | {"delta": part["text"], "logprobs": []}
            yield "output_text.done", place | {"text": part["text"], "logprobs": []}
            yield "content_part.done", place | {"part": part}
        yield "output_item.done", {"output_index": index, "item": item}
    yield reply["status"], {"response": reply}
