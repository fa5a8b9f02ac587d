"""OpenAI, or any endpoint that serves its Chat Completions API, as a provider."""

import json
import os
import re
from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar

from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.json_values import pick
from evalclimb.core.records import Json, Usage
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.text import to_json
from evalclimb.providers.claude.failures import Advice
from evalclimb.providers.openai.replies import Chunks, from_completion
from evalclimb.providers.openai.requests import CLAUDE_ONLY, to_chat
from evalclimb.providers.price_list import Listed, listed, seller_at
from evalclimb.providers.provider import EFFORTS, Capabilities
from evalclimb.providers.services.adapting import without_parameter
from evalclimb.providers.services.service import Service, client_options, first_set
from evalclimb.providers.streams import STREAM_ABOVE, MessageStream

_OPENAI = "https://api.openai.com/v1"
_REASONS = re.compile(r"(.*[/.])?(gpt-([5-9]|oss)|o[1-9]\b)(?!.*chat)")
_REASONING = Capabilities(EFFORTS[:3], "medium", min_cached_tokens=1024, thinking=("adaptive", "disabled"))
_OWN_SETTING = {
    "max_completion_tokens": "Use the setting `max_tokens`.",
    "reasoning_effort": "Use the setting `effort`.",
    "n": "Use the setting `repeats`.",
    **dict.fromkeys(CLAUDE_ONLY, "Only Claude has it, so remove it."),
}


_NEWER_LIMIT = without_parameter()["max_tokens"]._replace(notice="")
"""OpenAI's newer models refuse `max_tokens`, while some other servers ignore its successor and would write on."""


class OpenAI(Service):
    extra, packages = "openai", ("openai",)
    secrets = ("OPENAI_API_KEY",)
    endpoint_variables = ("OPENAI_BASE_URL",)
    advice = Advice(key="Set OPENAI_API_KEY to a valid key.", address="OPENAI_BASE_URL")
    adaptations = (*Service.adaptations, _NEWER_LIMIT)
    name: ClassVar[str] = ""
    """Which further endpoint this is, as in `openai-NAME:`."""

    def connect(self, model: str) -> Any:
        import openai

        # A server of one's own may need no key, but the SDK wants one.
        key, options = first_set(*self.secrets) or "none", client_options(openai)
        if self.name:  # What the SDK reads from the environment is meant for the first endpoint alone.
            custom = re.findall(r"^\s*([^:\n]+?)\s*:", os.environ.get("OPENAI_CUSTOM_HEADERS", ""), re.MULTILINE)
            left_out = ("OpenAI-Organization", "OpenAI-Project", *custom)
            own = {"Authorization": f"Bearer {key}"}
            options["default_headers"] = {x: openai.omit for x in left_out if x.lower() != "authorization"} | own
        return openai.AsyncOpenAI(api_key=key, base_url=self.address(), **options)

    async def exchange(self, client: Any, request: Json, headers: Mapping[str, str], stream: MessageStream) -> Json:
        import httpx2
        import openai

        chat = to_chat(_NEWER_LIMIT.change(request) if self.address() == _OPENAI else request)
        if request.get("max_tokens", request.get("max_completion_tokens", 0)) <= STREAM_ABOVE:
            response = await client.post("/chat/completions", cast_to=httpx2.Response, content=to_json(chat).encode())
            completion = json.loads(response.content)
            if pick(completion, "error"):  # A gateway may have sent its status before the model failed.
                raise openai.APIError("", response.request, body=completion)
        else:
            completion = await _streamed(client, chat, stream)
        return from_completion({"model": request["model"]} | completion)

    @classmethod
    def prefix(cls) -> str:
        return f"openai-{cls.name}" if cls.name else "openai"

    @classmethod
    def address(cls) -> str:
        return (first_set(*cls.endpoint_variables) or _OPENAI).rstrip("/")

    @classmethod
    def missing_setting(cls) -> str | None:
        if first_set(*cls.endpoint_variables):
            return None
        return cls.endpoint_variables[0] if cls.name else super().missing_setting()

    @classmethod
    def identity(cls, model: str) -> str:
        return fingerprint("openai", cls.address(), None if cls.name else os.environ.get("OPENAI_CUSTOM_HEADERS"))

    @classmethod
    def _listed(cls, model: str, usage: Usage) -> Listed:
        """At an address that the list lacks, OpenAI's closed models are taken to be behind a gateway, at its prices."""
        if seller := seller_at(cls.address()):
            return listed(seller, model, usage)
        return Listed() if "gpt-oss" in model else listed("openai", model, usage)

    @classmethod
    def cost(cls, model: str, usage: Usage, hourly: int, fast: bool, batch: bool) -> float | None:
        return cls._listed(model, usage).usd

    @classmethod
    def context_window(cls, model: str) -> int | None:
        return cls._listed(model, Usage()).context_window

    @classmethod
    def capabilities(cls, model: str) -> Capabilities | None:
        return _REASONING if _REASONS.match(model) else None

    @classmethod
    def rejection(cls, api: ApiSettings) -> str | None:
        if name := next((name for name in api.params if name in _OWN_SETTING), None):
            return f"`params` cannot hold `{name}` for an `{cls.prefix()}:` model. {_OWN_SETTING[name]}"
        if api.thinking not in (None, "adaptive", "disabled"):
            return f"Chat Completions has no `thinking: {api.thinking}`. Use `effort`, or `thinking: disabled`."
        if api.thinking == "disabled" and api.effort:
            return "In Chat Completions, `thinking: disabled` is an effort of its own. Remove it, or `effort`."
        return None

    @classmethod
    def tool_rejection(cls, kind: str) -> str | None:
        return "only Claude has it"


async def _streamed(client: Any, chat: Json, stream: MessageStream) -> Json:
    """A long reply's completion. `stream` is told of its progress, by which the budget and the time limit go."""
    import openai

    body, chunks = to_json(chat | {"stream": True, "stream_options": {"include_usage": True}}).encode(), Chunks()
    options = {"cast_to": object, "stream": True, "stream_cls": openai.AsyncStream[object]}
    async with await client.post("/chat/completions", content=body, **options) as events:
        usage = {"input_tokens": len(body) // 3, "output_tokens": 0}  # The counts come only with the last chunk.
        stream.add({"type": "message_start", "message": {"model": chat["model"], "usage": usage}})
        stream.add({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}})
        async for chunk in events:
            stream.add({"type": "content_block_delta", "index": 0, "delta": {"text": chunks.add(chunk)}})
    return chunks.completion()


@cache
def further_endpoint(name: str) -> type[OpenAI]:
    """The provider of `openai-NAME:`, which reads OPENAI_NAME_BASE_URL and OPENAI_NAME_API_KEY."""
    key, address = (f"OPENAI_{name.upper().replace('-', '_')}_{end}" for end in ("API_KEY", "BASE_URL"))
    advice = Advice(key=f"Set {key} to a valid key.", address=address)
    traits = {"name": name, "secrets": (key,), "endpoint_variables": (address,), "advice": advice}
    return type(OpenAI.__name__, (OpenAI,), traits)
