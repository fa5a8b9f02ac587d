"""A model API on loopback that routes tickets by keyword, with the latency and rate limit that a benchmark sets."""

import asyncio
import json
import random
import sys
import time
from dataclasses import dataclass, field

from aiohttp import web

QUEUES = {"invoice": "billing", "password": "account", "parcel": "shipping", "crash": "bugs", "refund": "returns"}
FIELDS = ("queue", "team", "topic", "template", "owner")


def as_fields(queue: str) -> dict[str, str]:
    """The answer to a prompt that asks for JSON."""
    return {name: f"{queue} {name}" for name in FIELDS}


@dataclass
class Load:
    latency: float = 0.0
    uneven: bool = False
    per_second: float = 0.0
    """A token bucket that holds one second's worth. Zero is no limit."""
    tokens: float = 0.0
    filled: float = 0.0
    refused: int = 0
    spans: list[tuple[float, float]] = field(default_factory=list)

    def admit(self, now: float) -> bool:
        self.tokens, self.filled = min(self.per_second, self.tokens + (now - self.filled) * self.per_second), now
        if self.per_second and self.tokens < 1:
            self.refused += 1
            return False
        self.tokens -= 1
        return True


load = Load()


async def messages(http: web.Request) -> web.Response:
    request, began = await http.json(), time.monotonic()
    if not load.admit(began):
        error = {"type": "error", "error": {"type": "rate_limit_error", "message": "slow down"}}
        return web.json_response(error, status=429, headers={"retry-after": "1"})
    if load.latency:
        await asyncio.sleep(load.latency * (min(6, random.lognormvariate(-0.5, 1)) if load.uneven else 1))
    ticket = json.dumps(request["messages"])
    queue = next((queue for word, queue in QUEUES.items() if word in ticket), "other")
    if "format" in request.get("output_config", {}):  # A judge's request.
        queue = json.dumps({"claim_1": {"reason": "It does.", "holds": True}})
    elif "Reply in JSON" in str(request.get("system")):
        queue = json.dumps(as_fields(queue))
    load.spans.append((began, time.monotonic()))
    usage = {"input_tokens": 60 + len(ticket) // 4, "output_tokens": 3 + len(load.spans) % 5}
    model = request.get("model", "claude-sonnet-5")  # Bedrock and Vertex have it in the path.
    if http.path.endswith("/chat/completions"):
        choice = {"index": 0, "message": {"role": "assistant", "content": queue}, "finish_reason": "stop"}
        counts = {"prompt_tokens": usage["input_tokens"], "completion_tokens": usage["output_tokens"]}
        return web.json_response({"id": "chatcmpl-1", "model": model, "choices": [choice], "usage": counts})
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": model, "usage": usage}
    ending = {"stop_reason": "end_turn", "stop_sequence": None}
    if not request.get("stream"):
        return web.json_response(message | ending | {"content": [{"type": "text", "text": queue}]})
    events = [
        {"type": "message_start", "message": message | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": queue}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": usage},
        {"type": "message_stop"},
    ]
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return web.Response(text=text, content_type="text/event-stream")


async def reset(http: web.Request) -> web.Response:
    """Take a new load, and report on the last."""
    global load
    last, load = load, Load(**await http.json())
    return web.json_response({"spans": last.spans, "refused": last.refused})


if __name__ == "__main__":
    import socket

    app = web.Application(client_max_size=1 << 26)
    app.add_routes([web.post("/reset", reset), web.post("/{path:.*}", messages)])
    web.run_app(app, sock=socket.socket(fileno=int(sys.argv[1])), backlog=4096, access_log=None, print=None)
