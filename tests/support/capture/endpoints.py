"""OpenAI's, Bedrock's, Vertex's and Foundry's routes on the loopback provider, for the calls of a user's own code.

A request that offers tools and holds no result is answered with a call of `lookup`. Any other is answered `tree`.
Each reply counts 1,000 tokens in, of which 200 were cached, and 100 out. `script` holds what to send first instead.
"""

import base64
import hashlib
import hmac
import json
import re
import struct
import zlib
from urllib.parse import quote

from aiohttp import web

from support.provider import Provider, Stream, _events, _stream, reply

OPENAI_KEY, AWS_SECRET = "sk-proj-loopback-openai-key", "loopback-aws-secret-access-key"
BEDROCK_KEY, FOUNDRY_KEY, GOOGLE_TOKEN = "loopback-bedrock-api-key", "loopback-foundry-key", "loopback-google-token"
AZURE_KEY = "loopback-azure-openai-key"
ARGUMENTS = {"word": "oak"}
CHAT_USAGE = {
    "prompt_tokens": 1000,
    "completion_tokens": 100,
    "total_tokens": 1100,
    "prompt_tokens_details": {"cached_tokens": 200},
}
CLAUDE_USAGE = {"input_tokens": 800, "output_tokens": 100, "cache_read_input_tokens": 200}


def wants_tool(body):
    text = json.dumps(body)
    return "lookup" in text and not re.search('"tool"[,}]|function_call_output|toolResult|tool_result', text)


def claude_reply(request):
    use = [{"type": "tool_use", "id": "call_1", "name": "lookup", "input": ARGUMENTS}]
    return reply(use, "tool_use", **CLAUDE_USAGE) if wants_tool(request) else reply("tree", **CLAUDE_USAGE)


def sse(event):
    return (f"event: {event['type']}\n" if "type" in event else "").encode() + b"data: %s\n\n" % json.dumps(
        event
    ).encode()


def chunk(delta, finish=None):
    head = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "served"}
    return sse(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})


def frame(kind, payload, exception=False):
    named = (
        {":message-type": "exception", ":exception-type": kind}
        if exception
        else {":message-type": "event", ":event-type": kind}
    )
    head = b"".join(
        bytes([len(k)]) + k.encode() + b"\7" + struct.pack(">H", len(v)) + v.encode() for k, v in named.items()
    )
    rest = head + json.dumps(payload).encode()
    start = struct.pack(">II", len(rest) + 16, len(head))
    whole = start + struct.pack(">I", zlib.crc32(start)) + rest
    return whole + struct.pack(">I", zlib.crc32(whole))


def frames(*parts):
    return web.Response(body=b"".join(parts), content_type="application/vnd.amazon.eventstream")


def refusal(status, message, **fields):
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": None} | fields
    return web.json_response({"error": error}, status=status, headers={"retry-after-ms": "1"})


def signature_holds(http, body):
    """Signature Version 4, worked out from its specification."""
    found = re.fullmatch(
        r"AWS4-HMAC-SHA256 Credential=\w+/(\S+), SignedHeaders=(\S+), Signature=(\w+)", http.headers["authorization"]
    )
    if not found:
        return False
    scope, names, signature = found.groups()
    lines = "".join(f"{name}:{' '.join(http.headers[name].split())}\n" for name in names.split(";"))
    path, payload = quote(http.rel_url.raw_path), hashlib.sha256(body).hexdigest()
    request = "\n".join([http.method, path, http.rel_url.raw_query_string, lines, names, payload])
    text = "\n".join(
        ["AWS4-HMAC-SHA256", http.headers["x-amz-date"], scope, hashlib.sha256(request.encode()).hexdigest()]
    )
    key = f"AWS4{AWS_SECRET}".encode()
    for part in (*scope.split("/"), text):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature


class Endpoints(Provider):
    def __init__(self):
        super().__init__()
        self.script, self.behave = [], claude_reply
        self.app.router.add_route("*", "/{cloud:(openai|azure|bedrock|vertex|foundry|s3)}/{rest:.*}", self._serve)

    @property
    def variables(self):
        return {
            "OPENAI_BASE_URL": f"{self.url}/openai/v1",
            "OPENAI_API_KEY": OPENAI_KEY,
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": f"{self.url}/bedrock",
            "AWS_ENDPOINT_URL_S3": f"{self.url}/s3",
            "AWS_ACCESS_KEY_ID": "AKIALOOPBACK",
            "AWS_SECRET_ACCESS_KEY": AWS_SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "ANTHROPIC_BEDROCK_BASE_URL": f"{self.url}/bedrock",
            "ANTHROPIC_VERTEX_BASE_URL": f"{self.url}/vertex/v1",
            "ANTHROPIC_FOUNDRY_BASE_URL": f"{self.url}/foundry/anthropic/",
            "ANTHROPIC_FOUNDRY_API_KEY": FOUNDRY_KEY,
        }

    @property
    def bodies(self):
        return [json.loads(seen.body) for seen in self.seen]

    async def _serve(self, http):
        cloud, raw = http.match_info["cloud"], await http.read()
        keys = {
            http.headers.get(name, "").removeprefix("Bearer ") for name in ("authorization", "x-api-key", "api-key")
        }
        key = {"openai": OPENAI_KEY, "azure": AZURE_KEY, "vertex": GOOGLE_TOKEN, "foundry": FOUNDRY_KEY}.get(
            cloud, BEDROCK_KEY
        )
        if key not in keys and not (key == BEDROCK_KEY and signature_holds(http, raw)):
            return refusal(401, f"Incorrect API key provided: {max(keys, key=len)}")
        if self.script:
            outcome = self.script.pop(0)
            return await _stream(http, outcome.parts) if isinstance(outcome, Stream) else outcome
        if http.method == "GET":
            return web.json_response({"data": []})
        body, route = json.loads(raw), http.path.rpartition("/")[2]
        serve = {"completions": _chat, "responses": _response, "embeddings": _embedding}.get(route)
        if serve and cloud == "azure":  # A deployment has a name of the user's own.
            return serve(body | {"model": "gpt-4o-mini-2024-07-18"})
        if serve:
            return serve(body)
        if route.startswith("converse"):
            return _converse(body, route.endswith("stream"))
        message = {"id": "m", "type": "message", "role": "assistant", "model": "served"} | claude_reply(body)
        if route.endswith("response-stream"):
            data = (event.partition("data: ")[2].encode() for event in _events(message))
            return frames(*(frame("chunk", {"bytes": base64.b64encode(x).decode()}) for x in data))
        return _streamed(x.encode() for x in _events(message)) if body.get("stream") else web.json_response(message)


def _streamed(parts):
    return web.Response(body=b"".join(parts), content_type="text/event-stream")


def _chat(body):
    function, tool = {"name": "lookup", "arguments": json.dumps(ARGUMENTS)}, wants_tool(body)
    call, finish = {"id": "call_1", "type": "function", "function": function}, "tool_calls" if tool else "stop"
    head = {"id": "c1", "object": "chat.completion", "created": 1, "model": body["model"], "usage": CHAT_USAGE}
    if not body.get("stream"):
        message = {"role": "assistant"} | ({"content": None, "tool_calls": [call]} if tool else {"content": "tree"})
        return web.json_response(
            head | {"novel": 1, "choices": [{"index": 0, "message": message, "finish_reason": finish}]}
        )
    deltas = [{"tool_calls": [call | {"index": 0}]}] if tool else [{"content": "tr"}, {"content": "ee"}]
    counts = [sse(head | {"object": "chat.completion.chunk", "choices": []})] * ("stream_options" in body)
    return _streamed(
        [
            chunk({"role": "assistant", "content": ""}),
            *map(chunk, deltas),
            chunk({}, finish),
            *counts,
            b"data: [DONE]\n\n",
        ]
    )


def _response(body):
    part = {"type": "output_text", "text": "tree", "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
    start, place = item | {"content": []}, {"output_index": 0, "content_index": 0, "item_id": "msg_1"}
    grown = [
        {"type": "response.content_part.added", "part": part | {"text": ""}},
        {"type": "response.output_text.delta", "delta": "tree"},
    ]
    if wants_tool(body):
        item = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "lookup", "status": "completed"}
        start, item, place = (
            item | {"arguments": ""},
            item | {"arguments": json.dumps(ARGUMENTS)},
            place | {"item_id": "fc_1"},
        )
        grown = [{"type": "response.function_call_arguments.delta", "delta": item["arguments"]}]
    usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    usage |= {"input_tokens_details": {"cached_tokens": 200}, "output_tokens_details": {"reasoning_tokens": 0}}
    whole = {
        "id": f"resp_{item['id']}",
        "object": "response",
        "created_at": 1,
        "model": body["model"],
        "status": "completed",
    }
    whole |= {"output": [item], "usage": usage}
    events = [
        {"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}},
        {"type": "response.output_item.added", "output_index": 0, "item": start},
        *(event | place for event in grown),
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]
    numbered = (sse(event | {"sequence_number": number}) for number, event in enumerate(events))
    return _streamed(numbered) if body.get("stream") else web.json_response(whole)


def _embedding(body):
    data = [{"object": "embedding", "index": 0, "embedding": [0.5]}]
    return web.json_response(
        {"data": data, "model": body["model"], "usage": {"prompt_tokens": 1000, "total_tokens": 1000}}
    )


def _converse(body, streamed):
    use, tool = {"toolUseId": "call_1", "name": "lookup"}, wants_tool(body)
    stop = {"stopReason": "tool_use" if tool else "end_turn"}
    usage = {"inputTokens": 800, "outputTokens": 100, "cacheReadInputTokens": 200, "totalTokens": 1100}
    counts = {"usage": usage, "metrics": {"latencyMs": 5}}
    if not streamed:
        block = {"toolUse": use | {"input": ARGUMENTS}} if tool else {"text": "tree"}
        return web.json_response({"output": {"message": {"role": "assistant", "content": [block]}}} | stop | counts)
    first = {"contentBlockIndex": 0}
    deltas = [{"toolUse": {"input": x}} for x in ('{"word"', ': "oak"}')] if tool else [{"text": "tr"}, {"text": "ee"}]
    return frames(
        frame("messageStart", {"role": "assistant"}),
        *[frame("contentBlockStart", first | {"start": {"toolUse": use}})] * tool,
        *(frame("contentBlockDelta", first | {"delta": delta}) for delta in deltas),
        frame("contentBlockStop", first),
        frame("messageStop", stop),
        frame("metadata", counts),
    )
