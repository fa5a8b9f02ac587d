"""A message as server-sent events: reading a stream as it arrives, and writing one for a finished message."""

import json
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from evalclimb.core.records import Json
from evalclimb.core.text import to_json

STREAM_ABOVE = 21_333
"""The API wants longer replies streamed, so that the connection does not sit idle."""
_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_GROWING = ("text", "thinking", "partial_json")
"""The fields of a delta that add to a block's text. Any other replaces the block's field of its name."""
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError)
_AT_THE_END = ("stop_reason", "stop_sequence", "stop_details")


class MessageStream:
    """Gathers the message of one streamed reply. It keeps unknown fields and blocks, and skips unknown events."""

    def __init__(self) -> None:
        self.rest = bytearray()
        """What has arrived since the last whole event."""
        self.head: Json = {}
        """The message without the blocks that have arrived. It is empty before `message_start`."""
        self.heard = 0.0
        """When the last event other than a ping arrived, by `time.perf_counter`."""
        self._characters = 0
        self._blocks: dict[int, Json] = {}
        self._pieces = defaultdict[tuple[int, str], list[str]](list)

    def feed(self, chunk: bytes) -> Iterator[tuple[bytes, Json]]:
        """Each event that these bytes complete, as it was sent and as data."""
        start = max(0, len(self.rest) - 3)
        self.rest += chunk
        while end := _EVENT_END.search(self.rest, start):
            raw, event, start = bytes(self.rest[: end.end()]), dict[str, object](), 0
            del self.rest[: len(raw)]
            with suppress(*_MALFORMED):
                event = {**json.loads(b"\n".join(line[5:] for line in raw.splitlines() if line.startswith(b"data:")))}
                self._add(event)
            yield raw, event

    def add(self, event: Json) -> None:
        """Take in an event that an SDK has read."""
        with suppress(*_MALFORMED):
            self._add(event)

    @property
    def tokens(self) -> int:
        """About how much the model has been seen to write."""
        return self._characters // 3

    def message(self) -> Json:
        """The message so far. It is empty before `message_start`."""
        blocks = {index: dict(block) for index, block in self._blocks.items()}
        for (index, name), pieces in self._pieces.items():
            block, text = blocks[index], "".join(pieces)
            if name != "partial_json":
                block[name] = f"{block.get(name) or ''}{text}"
            elif text:
                try:
                    block["input"] = json.loads(text)
                except ValueError:  # The reply was cut off inside a tool call.
                    block[name] = text
        return self.head and {**self.head, "content": [*self.head.get("content", ()), *blocks.values()]}

    def _add(self, event: Json) -> None:
        if event["type"] != "ping":
            self.heard = time.perf_counter()
        match event["type"]:
            case "message_start":
                self.head = {**event["message"], "content": list(event["message"].get("content") or ())}
            case "content_block_start":
                block = self._blocks[event["index"]] = {**event["content_block"]}
                if block.get("type") == "fallback":
                    self.head["model"] = block["to"]["model"]
            case "content_block_delta":
                self._add_delta(event["index"], event["delta"])
            case "content_block_stop" if event.get("incomplete"):  # The whole reply leaves such a block out.
                del self._blocks[event["index"]]
                for name in _GROWING:
                    self._pieces.pop((event["index"], name), None)
            case "message_delta":
                usage = {**self.head["usage"], **_stated(event.get("usage") or {})}
                beside = {name: value for name, value in _stated(event).items() if name not in ("type", "delta")}
                self.head |= {**beside, **_stated(event["delta"]), "usage": usage}
            case _:
                pass

    def _add_delta(self, index: int, delta: Json) -> None:
        block = self._blocks[index]
        for name, value in delta.items():
            if name in _GROWING and isinstance(value, str):
                self._pieces[index, name].append(value)
                self._characters += len(value)
            elif name == "citation":
                block["citations"] = [*(block.get("citations") or ()), value]
            elif name != "type":
                block[name] = value


def _stated(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def event_stream(message: Json) -> bytes:
    """A finished message as the events that would have streamed it."""
    return "".join(f"event: {event['type']}\ndata: {to_json(event)}\n\n" for event in _events(message)).encode()


def _events(message: Json) -> Iterator[Json]:
    usage, ending = message["usage"], {name: message.get(name) for name in _AT_THE_END}
    opening: Json = {**message, **dict.fromkeys(ending), "content": [], "usage": {**usage, "output_tokens": 0}}
    yield {"type": "message_start", "message": opening}
    for index, block in enumerate(message["content"]):
        empty, deltas = _split(block)
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **empty}}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}


def _split(block: Json) -> tuple[Json, list[Json]]:
    """The fields that start empty, and the deltas that fill them."""
    match block["type"]:
        case "text":
            cited = [{"type": "citations_delta", "citation": citation} for citation in block.get("citations") or ()]
            empty: Json = {"text": "", "citations": []} if cited else {"text": ""}
            return empty, [*cited, {"type": "text_delta", "text": block["text"]}]
        case "thinking":
            return {"thinking": "", "signature": ""}, [
                {"type": "thinking_delta", "thinking": block.get("thinking", "")},
                {"type": "signature_delta", "signature": block.get("signature", "")},
            ]
        case "tool_use" | "server_tool_use" | "mcp_tool_use":
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": to_json(block["input"])}]
        case _:
            return {}, []
