"""The Claude API as a provider. Its client is loaded only when a run connects."""

import os
import re

from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.records import Json, Usage
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.text import to_json
from evalclimb.providers.claude import models, output_schemas
from evalclimb.providers.price_list import listed
from evalclimb.providers.provider import Capabilities, Provider, read_message
from evalclimb.providers.relay import Relay
from evalclimb.providers.streams import STREAM_ABOVE, MessageStream


class Claude(Provider):
    secrets = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    endpoint_variables = ("ANTHROPIC_BASE_URL", "ANTHROPIC_PROFILE", "ANTHROPIC_CUSTOM_HEADERS")
    takes_effort = True
    smallest_window = 200_000

    def __init__(self) -> None:
        from evalclimb.providers.claude.client import Client

        self.client = Client()

    async def send(self, request: Json) -> Json:
        return await self.reply(request, to_json(request).encode(), {}, None, MessageStream())

    async def reply(
        self, request: Json, body: bytes, headers: dict[str, str], relay: Relay | None, stream: MessageStream
    ) -> Json:
        if not relay and request.get("max_tokens", 0) > STREAM_ABOVE:
            body = to_json({**request, "stream": True}).encode()
        return read_message(await self.client.fetch("POST", "messages", request["model"], headers, body, relay, stream))

    async def close(self) -> None:
        await self.client.close()

    @classmethod
    def identity(cls, model: str) -> str:
        return fingerprint([os.environ.get(name, "").rstrip("/") for name in cls.endpoint_variables])

    @classmethod
    def cost(cls, model: str, usage: Usage, hourly: int, fast: bool, batch: bool) -> float | None:
        return listed("anthropic", model, usage, hourly, fast, batch).usd

    @classmethod
    def context_window(cls, model: str) -> int | None:
        return listed("anthropic", model, Usage()).context_window

    @classmethod
    def capabilities(cls, model: str) -> Capabilities | None:
        return models.MODELS.get(re.sub(r"-\d{8}$", "", model))

    @classmethod
    def rejection(cls, api: ApiSettings) -> str | None:
        return (known := cls.capabilities(api.model or "")) and models.rejection(api, known)

    @classmethod
    def schema_rejection(cls, schema: Json, model: str) -> str | None:
        """A gateway may serve other models at the same address, and their rules are unknown."""
        return output_schemas.schema_rejection(schema, model) if model.startswith("claude-") else None
