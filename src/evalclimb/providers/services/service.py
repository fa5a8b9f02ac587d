"""The base of the providers that call a service through the anthropic SDK or the openai SDK, which are built alike."""

import asyncio
import os
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, ClassVar

from evalclimb.core.errors import BadInput, CallFailed, Problem, TryAgain
from evalclimb.core.json_values import parse_json, pick
from evalclimb.core.notices import notice
from evalclimb.core.privacy import SHORTEST_QUOTED_KEY, keys_in_headers, values_of, without_keys
from evalclimb.core.records import Json
from evalclimb.core.text import as_text
from evalclimb.providers.claude.failures import Advice, Failure
from evalclimb.providers.provider import Provider
from evalclimb.providers.relay import Relay
from evalclimb.providers.services.adapting import (
    LENIENT_TOOLS,
    SCHEMA_IN_PROMPT,
    Adaptation,
    adapted,
    called_for,
    with_bare_json,
)
from evalclimb.providers.services.errors import service_failure
from evalclimb.providers.streams import MessageStream


class Service(Provider):
    """A provider with an SDK client. The SDK signs and routes a request, and bodies stay plain JSON."""

    extra: ClassVar[str]
    """The extra of evalclimb that installs `packages`."""
    packages: ClassVar[tuple[str, ...]]
    advice: ClassVar[Advice]
    adaptations: ClassVar[tuple[Adaptation, ...]] = (SCHEMA_IN_PROMPT, LENIENT_TOOLS)

    def __init__(self) -> None:
        self.require_installed("")
        if missing := self.missing_setting():
            raise BadInput(f"`{self.prefix()}:` models cannot be called, because {missing} is not set. Set it.")
        for name in self.secrets:
            if not ((key := os.environ.get(name, "")).isascii() and key.isprintable()):
                raise BadInput(f"{name} has a line break or another stray character. Set it again.")
        for name in self.endpoint_variables:
            if "_URL" in name and not (os.environ.get(name) or "http://").startswith(("http://", "https://")):
                raise BadInput(f"{name} is not an address. It must start with https:// or http://.")
        self._clients: dict[str, Any] = {}
        self._connecting = asyncio.Lock()
        self._adapted = defaultdict[str, list[Adaptation]](list)

    @abstractmethod
    def connect(self, model: str) -> Any:
        """The SDK's client for this model. It may block to find credentials, and raises `BadInput` without any."""

    @abstractmethod
    async def exchange(self, client: Any, request: Json, headers: Mapping[str, str], stream: MessageStream) -> Json:
        """One try at a Messages API request. It lets the SDK's errors through."""

    def load(self, model: str) -> None:
        if model not in self._clients:
            self._clients[model] = self.connect(model)

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()

    async def send(self, request: Json) -> Json:
        return await self.reply(request, b"", {}, None, MessageStream())

    async def reply(
        self, request: Json, body: bytes, headers: dict[str, str], relay: Relay | None, stream: MessageStream
    ) -> Json:
        if (model := request["model"]) not in self._clients:
            async with self._connecting:
                await asyncio.to_thread(self.load, model)
        client, learnt = self._clients[model], self._adapted[model]
        if relay:
            headers = {name: x for name, x in relay.headers.items() if name in ("anthropic-beta", "anthropic-version")}
        while True:
            sent = adapted(request, had := list(learnt))
            try:
                message = await self.exchange(client, sent, headers, stream)
            except (TryAgain, CallFailed, Problem):
                raise
            except Exception as error:
                status, said = getattr(error, "status_code", None), as_text(getattr(error, "body", ""))
                if not (more := called_for(status, said, sent, self.adaptations, had)):
                    raise self._failure(error, client.base_url.netloc.decode(), model) from None
                learnt += [one for one in more if one not in learnt]
                for one in filter(lambda one: one.notice, more):
                    notice(f"{self.prefix()}:{model} {one.notice}")
            else:
                unenforced = SCHEMA_IN_PROMPT in had and pick(request, "output_config.format")
                return with_bare_json(message) if unenforced else message

    def _failure(self, error: Exception, host: str, model: str) -> Failure:
        """What an SDK's error means. No credential is quoted."""
        import httpx2

        request: httpx2.Request | None = None if isinstance(error, httpx2.HTTPError) else vars(error).get("request")
        keys = [*values_of(self.secrets, SHORTEST_QUOTED_KEY), *keys_in_headers(request.headers if request else {})]
        response: httpx2.Response | None = getattr(error, "response", None)
        if isinstance(error.__cause__ or error, httpx2.ConnectError | httpx2.ConnectTimeout):
            return TryAgain(f"cannot connect to {host}")
        if request and (response is not None or getattr(error, "body", None)):
            status, headers = (200, dict[str, str]()) if response is None else (response.status_code, response.headers)
            text = without_keys(as_text(getattr(error, "body", None) or ""), keys)
            return service_failure(status, parse_json(text) or text, host, model, headers, self.advice)
        if request or isinstance(error, httpx2.HTTPError | OSError):
            return TryAgain(f"lost the connection to {host}", billed=True)
        if isinstance(error, ValueError | LookupError | TypeError | AttributeError) or self.is_garbled(error):
            return TryAgain(f"the reply of {host} cannot be read", billed=True)
        return self.no_credentials(error)

    @classmethod
    def is_garbled(cls, error: Exception) -> bool:
        """Whether the error is that of a broken stream, in a format of the service's own."""
        return False

    @classmethod
    def no_credentials(cls, error: object) -> BadInput:
        said = without_keys(str(error).partition("\n")[0].rstrip("."), values_of(cls.secrets, SHORTEST_QUOTED_KEY))
        return BadInput(f"There are no working credentials for `{cls.prefix()}:` models ({said}). {cls.advice.key}")

    @classmethod
    def prefix(cls) -> str:
        return cls.extra

    @classmethod
    def require_installed(cls, model: str) -> None:
        if not all(find_spec(name.partition(".")[0]) and find_spec(name) for name in cls.packages):
            raise BadInput(f"`{cls.prefix()}:` models need an extra: pip install 'evalclimb[{cls.extra}]'.")


def client_options(sdk: Any) -> dict[str, Any]:
    """The arguments for a client of either SDK that makes one try at a time, on as many connections as it is given."""
    import httpx2

    limits = httpx2.Limits(max_connections=10_000, max_keepalive_connections=10_000)
    timeout = httpx2.Timeout(3600, connect=10)
    return {"http_client": sdk.DefaultAioHttpClient(limits=limits), "timeout": timeout, "max_retries": 0}


def first_set(*names: str) -> str | None:
    """The value of the first of these environment variables that is not empty."""
    return next(filter(None, map(os.environ.get, names)), None)
