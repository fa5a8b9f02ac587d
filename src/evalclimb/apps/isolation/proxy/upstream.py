"""One try at a program's request at its own provider. The reply goes back to it byte for byte, as it arrives."""

import asyncio
import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pkgutil import resolve_name
from urllib.parse import urlsplit

import aiohttp
from yarl import URL

from evalclimb.apps.isolation.proxy.dialects.dialect import DONE, Dialect, error_in, usage_from
from evalclimb.apps.isolation.proxy.endpoints import Endpoint
from evalclimb.apps.isolation.proxy.framing import AWS_FRAMES, SERVER_SENT, AwsFrames
from evalclimb.apps.isolation.proxy.signing import is_signed, signed
from evalclimb.core.errors import TryAgain
from evalclimb.core.json_values import as_object
from evalclimb.core.privacy import SHORTEST_QUOTED_KEY, without_keys
from evalclimb.core.records import Json
from evalclimb.core.text import to_json
from evalclimb.providers import BUILT_IN
from evalclimb.providers.claude.failures import Advice
from evalclimb.providers.prices import UNCOUNTED
from evalclimb.providers.provider import read_message
from evalclimb.providers.relay import Relay, Reply
from evalclimb.providers.services.addresses import proxy_for
from evalclimb.providers.services.errors import service_failure
from evalclimb.providers.streams import MessageStream

KEY_HEADERS = ("authorization", "x-api-key", "api-key")
_ADVICE = {
    "azure": Advice("Set AZURE_OPENAI_API_KEY to a valid key.", "AZURE_OPENAI_ENDPOINT"),
    "other": Advice("In `.env`, put a valid ANTHROPIC_API_KEY beside its address.", "ANTHROPIC_BASE_URL in `.env`"),
}
_LINGER = 5.0
"""Seconds that a stream may stay silent once it has begun to end."""
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError)


def new_client() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=3600),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


@dataclass
class Upstream:
    """A program's request on its way to the provider that the program chose."""

    client: aiohttp.ClientSession
    endpoint: Endpoint
    relay: Relay
    dialect: Dialect | None = None
    """None for a request that asks no model."""
    model: str | None = None
    hidden: Callable[[Json], bool] = lambda event: False
    """Picks out the events that the program did not ask for."""
    events: list[Json] = field(default_factory=list[Json])
    """The last try's events, or its whole reply."""

    async def attempt(self, stream: MessageStream) -> Json:
        """The reply as a message. Raises `TryAgain`, `CallFailed` or a `Problem`."""
        relay = self.relay
        region = self.endpoint.region_for(relay.path, relay.headers.get("authorization", ""))
        origin = self.endpoint.origin_in(region)
        relay.reply, self.events = None, []
        url, headers = origin + relay.path + (relay.query and f"?{relay.query}"), relay.headers
        if is_signed(headers):
            env = self.endpoint.env
            headers = await asyncio.to_thread(signed, relay.method, url, headers, relay.body, region, env)
        try:
            async with self.client.request(
                relay.method,
                URL(url, encoded=True),
                headers=headers,
                data=relay.body or None,
                proxy=proxy_for(origin),
                allow_redirects=False,
            ) as response:
                if self.dialect and response.status == 200 and response.content_type in (SERVER_SENT, AWS_FRAMES):
                    return await self._follow(response, self.dialect, stream)
                return self._read(response, await response.read(), headers)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            raise TryAgain(f"cannot connect to {urlsplit(origin).netloc}") from None
        except (aiohttp.ClientError, OSError):
            raise TryAgain(f"lost the connection to {urlsplit(origin).netloc}", billed=True) from None
        except _UNREADABLE:
            relay.reply = None
            raise TryAgain(f"the reply of {urlsplit(origin).netloc} cannot be read", billed=True) from None

    def _read(self, response: aiohttp.ClientResponse, body: bytes, sent: dict[str, str]) -> Json:
        self.relay.reply = reply = Reply(response.status, list(response.headers.items()), body)
        if response.status < 400 and (not self.dialect or response.status >= 300):
            if self.dialect:
                raise self._failure(response, f"The address has moved to {response.headers.get('location')}.")
            return {}
        own = as_object(body.decode(errors="replace"))
        if response.status >= 400 or (own and error_in(own)):
            text = self._masked(body.decode(errors="replace"), sent)
            self.relay.reply = reply._replace(body=text.encode())
            raise self._failure(response, as_object(text) or text)
        assert self.dialect
        self.events = [{**json.loads(body)}]
        return self._whole(self.dialect.message(self.events[0], response.headers))

    async def _follow(self, response: aiohttp.ClientResponse, dialect: Dialect, stream: MessageStream) -> Json:
        """Read a stream to its end. The gateway's `stream` is told enough to price one that is stopped."""
        relay, head = self.relay, Reply(response.status, list(response.headers.items()), b"")
        frames = AwsFrames() if response.content_type == AWS_FRAMES else MessageStream()
        held, ending = bytearray(), False
        stream.head = {"content": [], "usage": usage_from(len(relay.body) // 3, 0)}
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as limit:
                    async for chunk in response.content.iter_any():
                        for raw, data in frames.feed(chunk):
                            event = DONE if not data and b"[DONE]" in raw else data
                            if error := error_in(event):
                                self._fail_inside(response, head._replace(body=bytes(held) + raw), error)
                            self.events.append(event)
                            stage, stream.heard = dialect.stage(event), time.perf_counter() if event else stream.heard
                            held += b"" if self.hidden(event) else raw
                            if ending := ending or stage == "ending":
                                seconds = 0.05 if event is DONE else _LINGER
                                limit.reschedule(asyncio.get_running_loop().time() + seconds)
                            elif relay.committed or stage == "content":
                                relay.committed = True
                                relay.events.put_nowait(head._replace(body=bytes(held)))
                                held.clear()
        finally:
            with suppress(*_UNREADABLE, TryAgain):
                stream.head = _so_far(dialect.gathered(self.events), stream.head["usage"], len(self.events))
        message = self._whole(stream.head)
        relay.reply = head._replace(body=bytes(held + frames.rest))
        return message

    def _whole(self, message: Json) -> Json:
        """The message, if it is complete. Converse names no model, so that is taken to be the one that was asked."""
        asked = {"model": (self.model or "").partition(":")[2]} if self.dialect and self.dialect.converses else {}
        return read_message(to_json({"stop_reason": None, **asked, **message}).encode())

    def _fail_inside(self, response: aiohttp.ClientResponse, rest: Reply, error: Json) -> None:
        if response.content_type == SERVER_SENT:
            rest = rest._replace(body=self._masked(rest.body.decode(errors="replace"), self.relay.headers).encode())
        self.relay.reply = rest
        raise self._failure(response, json.loads(self._masked(to_json({"error": error}), self.relay.headers)))

    def _failure(self, response: aiohttp.ClientResponse, body: Json | str) -> Exception:
        advice = _ADVICE.get(self.endpoint.name) or resolve_name(BUILT_IN[self.endpoint.provider]).advice
        return service_failure(response.status, body, response.url.authority, self.model, response.headers, advice)

    def _masked(self, text: str, sent: dict[str, str]) -> str:
        """An error's text without the credentials that were sent, which it may quote."""
        names = (*KEY_HEADERS, "x-amz-security-token")
        keys = (value.rpartition(" ")[2] for name, value in sent.items() if name.lower() in names)
        return without_keys(text, [key for key in keys if len(key) >= SHORTEST_QUOTED_KEY])


def _so_far(message: Json, guess: Json, events: int) -> Json:
    """A stream's message. Until it ends its tokens are not counted, so they are estimated."""
    if message.get("stop_reason"):
        return message
    usage: Json = message["usage"] if "usage" in message and not message["usage"].get(UNCOUNTED) else guess
    written = max(usage["output_tokens"], events, len(to_json(message.get("content"))) // 3)
    return {"content": [], **message, "usage": usage | {"output_tokens": written}}
