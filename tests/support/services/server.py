"""Bedrock, Vertex, Foundry and Chat Completions on loopback, in front of the same `behave` as the Messages API.

Each route checks its own credentials, refuses what its service is documented to refuse, and words errors as it does.
"""

import hashlib
import hmac
import json
import re
import struct
import zlib
from base64 import b64encode
from urllib.parse import quote

from aiohttp import web

from support.provider import DROP, Error, Provider, Raw, _events, error_response

AWS_ID, AWS_SECRET = "DUMMYKEYID", "dummy-aws-secret-for-loopback"
KEYS = {name: f"dummy-{name}-key-for-loopback" for name in ("bedrock", "vertex", "foundry", "openai", "other")}
MODELS = {
    "bedrock": "bedrock:us.anthropic.claude-sonnet-5",
    "mantle": "bedrock:anthropic.claude-sonnet-5",
    "vertex": "vertex:claude-sonnet-5",
    "foundry": "foundry:claude-sonnet-5",
    "openai": "openai:gpt-5",
}
_AWS_ERRORS = {400: "Validation", 403: "AccessDenied", 404: "ResourceNotFound", 429: "Throttling"}
_GOOGLE_ERRORS = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}


class Services(Provider):
    def __init__(self):
        super().__init__()
        self.enforces_schemas = True
        self.chats = []
        route = self.app.router.add_post
        route("/bedrock/model/{model}/{action}", self._bedrock)
        route("/mantle/v1/messages", self._mantle)
        route("/vertex/v1/projects/dummy-project/locations/{region}/publishers/anthropic/models/{call}", self._vertex)
        route("/token", self._token)
        route("/foundry/v1/messages", self._foundry)
        route("/{endpoint:openai|other}/v1/chat/completions", self._chat)

    @property
    def variables(self):
        return {
            "ANTHROPIC_BEDROCK_BASE_URL": f"{self.url}/bedrock",
            "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": f"{self.url}/mantle",
            "AWS_ACCESS_KEY_ID": AWS_ID,
            "AWS_SECRET_ACCESS_KEY": AWS_SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "ANTHROPIC_VERTEX_BASE_URL": f"{self.url}/vertex/v1",
            "ANTHROPIC_VERTEX_PROJECT_ID": "dummy-project",
            "CLOUD_ML_REGION": "global",
            "CLOUDSDK_AUTH_ACCESS_TOKEN": KEYS["vertex"],
            "ANTHROPIC_FOUNDRY_BASE_URL": f"{self.url}/foundry",
            "ANTHROPIC_FOUNDRY_API_KEY": KEYS["foundry"],
            "OPENAI_BASE_URL": f"{self.url}/openai/v1",
            "OPENAI_API_KEY": KEYS["openai"],
            "OPENAI_OTHER_BASE_URL": f"{self.url}/other/v1",
            "OPENAI_OTHER_API_KEY": KEYS["other"],
        }

    async def _serve(self, http, request, signed, fail, whole=web.json_response, streamed=None):
        if not signed:
            return fail(Error(401, f"These credentials are wrong: {http.headers.get('authorization')}"))
        if "no-such" in request["model"]:
            return fail(Error(404, "The model does not exist."))
        if not self.enforces_schemas and "format" in request.get("output_config", {}):
            return fail(Error(400, "output_config.format: Extra inputs are not permitted"))
        if not self.enforces_schemas and any("strict" in tool for tool in request.get("tools", ())):
            return fail(Error(400, "tools.0.custom.strict: Extra inputs are not permitted"))
        outcome = await self.outcome(request)
        if isinstance(outcome, Error):
            return fail(outcome)
        if isinstance(outcome, Raw):
            return web.Response(body=outcome.body, content_type="application/json")
        if outcome is DROP:
            http.transport.abort()
            return web.Response()
        return (streamed or _server_sent)(outcome) if request.get("stream") else whole(outcome)

    async def _bedrock(self, http):
        body, model = await http.json(), http.match_info["model"]
        wrong = {"model", "stream", "cache_control"} & set(body)
        if wrong or body.get("anthropic_version") not in ("bedrock-2023-05-31", *["2026-10-21"] * ("-v1" not in model)):
            return _aws_error(Error(400, f"Malformed input request: {wrong or 'anthropic_version'}"))
        request = body | {"model": model, "stream": http.match_info["action"] == "invoke-with-response-stream"}
        return await self._serve(http, request, await _signed(http, "bedrock"), _aws_error, streamed=_aws_stream)

    async def _mantle(self, http):
        return await self._serve(http, await http.json(), await _signed(http, "bedrock-mantle"), error_response)

    async def _vertex(self, http):
        body, (model, _, action) = await http.json(), http.match_info["call"].rpartition(":")
        assert "model" not in body and "anthropic_version" in body
        assert action == ("streamRawPredict" if body.get("stream") else "rawPredict")
        return await self._serve(http, body | {"model": model}, _bears(http, "vertex"), _google_error)

    async def _token(self, http):
        assert (await http.post())["assertion"].count(".") == 2
        return web.json_response({"access_token": KEYS["vertex"], "expires_in": 3600})

    async def _foundry(self, http):
        signed = http.headers.get("api-key") == KEYS["foundry"] or _bears(http, "foundry")
        return await self._serve(http, await http.json(), signed, error_response)

    async def _chat(self, http):
        self.chats.append(chat := await http.json())
        if chat["model"].startswith("gpt-5") and "max_tokens" in chat:
            said = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens'."
            return _openai_error(Error(400, said))
        if unknown := {"system", "output_config", "thinking", "cache_control", "stop_sequences"} & set(chat):
            return _openai_error(Error(400, f"Unrecognized request argument supplied: {unknown}"))
        signed = _bears(http, http.match_info["endpoint"])
        return await self._serve(
            http, _as_messages(chat), signed, _openai_error, lambda x: web.json_response(_completion(x)), _chunks
        )


def _bears(http, name):
    return http.headers.get("authorization") == f"Bearer {KEYS[name]}"


async def _signed(http, service):
    """Whether it has the API key, or a Signature Version 4 that this side can work out again."""
    parts = re.fullmatch(
        rf"AWS4-HMAC-SHA256 Credential={AWS_ID}/(\d+/us-east-1/{service}/aws4_request), SignedHeaders=(\S+), "
        r"Signature=(\w+)",
        http.headers.get("authorization", ""),
    )
    if not parts:
        return _bears(http, "bedrock")
    scope, names, signature = parts.groups()
    headers = "".join(f"{name}:{' '.join(http.headers[name].split())}\n" for name in names.split(";"))
    digest = hashlib.sha256(await http.read()).hexdigest()
    canonical = "\n".join(["POST", quote(http.raw_path, safe="/~"), "", headers, names, digest])
    text = ["AWS4-HMAC-SHA256", http.headers["x-amz-date"], scope, hashlib.sha256(canonical.encode()).hexdigest()]
    key = f"AWS4{AWS_SECRET}".encode()
    for part in (*scope.split("/"), "\n".join(text)):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature


def _aws_error(error):
    status, kind = (403, "UnrecognizedClient") if error.status == 401 else (error.status, _AWS_ERRORS.get(error.status))
    headers = {"x-amzn-errortype": f"{kind or 'InternalServer'}Exception:http://internal.amazon.com/coral/"}
    return web.json_response({"message": error.message}, status=status, headers=headers)


def _google_error(error):
    if error.status not in _GOOGLE_ERRORS:  # The model's own errors come through as they are.
        return error_response(error)
    body = {"code": error.status, "message": error.message, "status": _GOOGLE_ERRORS[error.status]}
    return web.json_response([{"error": body}], status=error.status)


def _openai_error(error):
    kind = "server_error" if error.status >= 500 else "invalid_request_error"
    body = {"message": error.message, "type": kind, "param": None, "code": error.code}
    return web.json_response({"error": body}, status=error.status, headers=error.headers)


def _server_sent(message):
    return web.Response(text="".join(_events(message)), content_type="text/event-stream")


def aws_frame(payload, **headers):
    names = {f":{name.replace('_', '-')}".encode(): value.encode() for name, value in headers.items()}
    head = b"".join(bytes([len(name)]) + name + struct.pack(">BH", 7, len(x)) + x for name, x in names.items())
    body = json.dumps(payload).encode()
    start = struct.pack(">II", 16 + len(head) + len(body), len(head))
    frame = start + struct.pack(">I", zlib.crc32(start)) + head + body
    return frame + struct.pack(">I", zlib.crc32(frame))


def _aws_stream(message):
    events = (b64encode(event.partition("data: ")[2].strip().encode()).decode() for event in _events(message))
    frames = (aws_frame({"bytes": event}, message_type="event", event_type="chunk") for event in events)
    return web.Response(body=b"".join(frames), content_type="application/vnd.amazon.eventstream")


def _as_messages(chat):
    """As much of a chat request as a `behave` function reads."""
    request = {"model": chat["model"], "stream": chat.get("stream"), "messages": []}
    request["max_tokens"] = chat.get("max_tokens") or chat["max_completion_tokens"]
    asked = set()
    for message in chat["messages"]:
        asked |= {call["id"] for call in message.get("tool_calls", ())}
        if message["role"] == "system":
            request["system"] = message["content"]
        elif message["role"] == "tool":
            assert message["tool_call_id"] in asked and isinstance(message["content"], str)
            request["messages"].append({"role": "user", "content": [message | {"type": "tool_result"}]})
        else:
            request["messages"].append(message)
    if "tools" in chat:
        functions = (tool["function"] for tool in chat["tools"])
        request["tools"] = [function | {"input_schema": function["parameters"]} for function in functions]
    if "response_format" in chat:
        request["output_config"] = {"format": chat["response_format"]["json_schema"]}
    return request


def _completion(message):
    uses = [block for block in message["content"] if block["type"] == "tool_use"]
    calls = [
        {"id": use["id"], "type": "function", "function": {"name": use["name"], "arguments": json.dumps(use["input"])}}
        for use in uses
    ]
    text = "".join(block.get("text", "") for block in message["content"])
    said = {"role": "assistant", "content": text or None} | ({"tool_calls": calls} if calls else {})
    finish = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length"}[message["stop_reason"]]
    usage, cached = message["usage"], message["usage"].get("cache_read_input_tokens", 0)
    counts = {"prompt_tokens": usage["input_tokens"] + cached, "completion_tokens": usage["output_tokens"]}
    counts["prompt_tokens_details"] = {"cached_tokens": cached}
    choices = [{"index": 0, "message": said, "finish_reason": finish}]
    return {"id": "chatcmpl-1", "model": message["model"], "choices": choices, "usage": counts}


def _chunks(message):
    whole = _completion(message)
    (choice,) = whole["choices"]
    text, calls = choice["message"]["content"] or "", choice["message"].get("tool_calls", ())
    deltas = [{"content": text[:2]}, {"content": text[2:]}]
    deltas += [{"tool_calls": [call | {"index": index}]} for index, call in enumerate(calls)]
    choices = [[{"index": 0, "delta": delta}] for delta in deltas]
    choices.append([{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}])
    chunks = [*({"model": whole["model"], "choices": one} for one in choices), whole | {"choices": []}]
    text = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
    return web.Response(text=text, content_type="text/event-stream")
