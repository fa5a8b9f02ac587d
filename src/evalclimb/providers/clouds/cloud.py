"""What Claude has in common on every cloud."""

import json
import os
from collections.abc import Mapping
from typing import Any, ClassVar

from evalclimb.core.default_models import plain_name
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.records import Json, Usage
from evalclimb.core.settings.app import ApiSettings
from evalclimb.providers.claude import models, output_schemas
from evalclimb.providers.price_list import listed
from evalclimb.providers.provider import Capabilities, read_message
from evalclimb.providers.requests import cached
from evalclimb.providers.services.service import Service, client_options
from evalclimb.providers.streams import STREAM_ABOVE, MessageStream


class Cloud(Service):
    """Claude at a cloud, which speaks the Messages API less some of its features."""

    takes_effort = True
    smallest_window = 200_000

    seller: ClassVar[str]
    """Its name in the price list."""
    lacks: ClassVar[tuple[str, ...]]
    """The fields of a request, and the starts of the types of tools, that it does not serve."""

    @staticmethod
    def options() -> dict[str, Any]:
        import anthropic

        return client_options(anthropic) | {"open_telemetry": False}

    def written(self, client: Any, request: Json, headers: Mapping[str, str]) -> Json:
        """The request as this cloud takes it."""
        return request

    async def exchange(self, client: Any, request: Json, headers: Mapping[str, str], stream: MessageStream) -> Json:
        import anthropic
        import httpx2

        body = self.written(client, request, headers)
        # A cloud that takes the version in the body must not get it in a header too.
        options = {"headers": {k: x for k, x in headers.items() if k.replace("-", "_") not in body}}
        if request.get("max_tokens", 0) <= STREAM_ABOVE:
            response = await client.post("/v1/messages", cast_to=httpx2.Response, body=body, options=options)
            return read_message(response.content)
        streamed = {"body": body | {"stream": True}, "stream": True, "stream_cls": anthropic.AsyncStream[object]}
        async with await client.post("/v1/messages", cast_to=object, options=options, **streamed) as events:
            async for event in events:
                stream.add(event)
        return read_message(json.dumps(stream.message()).encode())

    @classmethod
    def identity(cls, model: str) -> str:
        return fingerprint(cls.extra, [os.environ.get(name, "").rstrip("/") for name in cls.endpoint_variables])

    @classmethod
    def cost(cls, model: str, usage: Usage, hourly: int, fast: bool, batch: bool) -> float | None:
        return listed(cls.seller, model, usage, hourly, fast).usd

    @classmethod
    def self_hosted(cls, model: str) -> bool:
        return False

    @classmethod
    def context_window(cls, model: str) -> int | None:
        return listed(cls.seller, model, Usage()).context_window

    @classmethod
    def capabilities(cls, model: str) -> Capabilities | None:
        return models.MODELS.get(plain_name(model))

    @classmethod
    def rejection(cls, api: ApiSettings) -> str | None:
        if name := next((name for name in api.params if name in cls.lacks), None):
            return f"`{cls.prefix()}:` models do not take `{name}`. Remove it from `params`."
        return (known := cls.capabilities(api.model or "")) and models.rejection(api, known)

    @classmethod
    def tool_rejection(cls, kind: str) -> str | None:
        return "this cloud does not run it" if kind.startswith(cls.lacks) else None

    @classmethod
    def schema_rejection(cls, schema: Json, model: str) -> str | None:
        return output_schemas.schema_rejection(schema, model)


def with_explicit_breakpoint(request: Json) -> Json:
    """The request with its `cache_control` on its last block, which means the same and which every model takes."""
    if not (control := request.get("cache_control")):
        return request
    *earlier, last = request["messages"]
    messages = [*earlier, last | {"content": cached(last["content"], control.get("ttl", True))}]
    return {name: value for name, value in request.items() if name != "cache_control"} | {"messages": messages}


def asks_for_first_version(headers: Mapping[str, str]) -> bool:
    """Whether a program wrote its request for the version of the API that still has `temperature`."""
    return headers.get("anthropic-version", "").startswith("2023")
