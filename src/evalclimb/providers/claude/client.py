"""One try at a request to the Claude API.

Bodies stay bytes. The SDK's typed models would change what they do not know, and double the CPU for each call.
"""

import asyncio
import json
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import Any

import httpx2
from httpx_aiohttp.httpx2 import Httpx2AiohttpClient

from evalclimb.core.errors import BadInput, TryAgain
from evalclimb.core.json_values import parse_json
from evalclimb.core.privacy import keys_in_headers
from evalclimb.core.records import Json
from evalclimb.core.text import clean, shorten
from evalclimb.providers.claude.access import find_access, renewing_token
from evalclimb.providers.claude.failures import Failure, error_of, explain
from evalclimb.providers.relay import Relay, Reply
from evalclimb.providers.streams import MessageStream

_LINGER = 1.0
"""Seconds that a stream may stay open after its last event."""


class Client:
    """The connection to the Claude API. Its methods raise `TryAgain`, `CallFailed` or a `Problem`."""

    def __init__(self) -> None:
        limits = httpx2.Limits(max_connections=10_000, max_keepalive_connections=10_000)
        timeout = httpx2.Timeout(3600, connect=10)
        try:
            self._http = Httpx2AiohttpClient(limits=limits, timeout=timeout, follow_redirects=True)
        except httpx2.InvalidURL as error:
            raise BadInput(f"A proxy variable, such as HTTPS_PROXY, is not an address: {error}.") from None
        url, self._headers, self._auth = find_access(self._http)
        self.host = url.netloc.decode()
        self._root = f"{str(url).rstrip('/').removesuffix('/v1')}/v1/"  # The Vercel AI SDK's users end it with /v1.
        self._messages_url = httpx2.URL(f"{self._root}messages")
        self._for_apps = {name: x for name, x in self._headers.items() if not name.startswith("x-stainless-")}

    async def fetch(
        self,
        method: str,
        path: str,
        model: str | None,
        headers: Mapping[str, str],
        body: bytes,
        relay: Relay | None = None,
        stream: MessageStream | None = None,
    ) -> bytes:
        """The body of the reply to a request under `/v1/`, or the message that `stream` gathers from a streamed one.

        An error's message names `model`. A relay's own query and headers are sent, and it gets the reply's bytes.
        """
        if relay:
            relay.reply, path, headers = None, f"{path}?{relay.query}" if relay.query else path, relay.headers
        sent = (self._for_apps if relay else self._headers) | {name.lower(): x for name, x in headers.items()}
        if (betas := self._headers.get("anthropic-beta")) and betas not in sent["anthropic-beta"]:
            sent["anthropic-beta"] += f",{betas}"
        url = self._messages_url if path == "messages" else self._root + path
        raw: Any = [(name, value.encode(errors="surrogateescape")) for name, value in sent.items()]
        response = None
        try:
            request = self._http.build_request(method, url, headers=raw, content=body or None)
            with renewing_token() if self._auth else nullcontext():
                response = await self._http.send(request, stream=True, auth=self._auth)
            if stream and response.is_success and "event-stream" in response.headers.get("content-type", ""):
                return await self._follow(response, model, relay, stream)
            return await self._read(response, model, relay)
        except (httpx2.ConnectError, httpx2.ConnectTimeout):
            raise TryAgain(f"cannot connect to {self.host}", billed=response is not None) from None
        except (httpx2.HTTPError, OSError):
            raise TryAgain(f"lost the connection to {self.host}", billed=True) from None
        finally:
            if response:
                await response.aclose()

    async def close(self) -> None:
        await self._http.aclose()

    def failure(
        self, status: int, error: Json, model: str | None, headers: Mapping[str, str], relay: Relay | None = None
    ) -> Failure:
        """What an error that the provider sent means. No credential is quoted."""
        text = clean(str(error.get("message", ""))).encode()
        text = _without_secrets(_without_secrets(text, self._headers), relay.headers if relay else {}).decode()
        said = f"{self.host} answered {error.get('type') if status == 200 else status}: {shorten(text, 600)}"
        return explain(status, error, said, model, headers)

    async def _read(self, response: httpx2.Response, model: str | None, relay: Relay | None) -> bytes:
        body, status = await response.aread(), response.status_code
        if relay:
            relay.reply = _as_reply(response, body if response.is_success else _without_secrets(body, self._headers))
        if response.is_success:
            return body
        error = error_of(parse_json(response.text))
        raise self.failure(status, error or {"message": response.text}, model, response.headers, relay)

    async def _follow(
        self, response: httpx2.Response, model: str | None, relay: Relay | None, stream: MessageStream
    ) -> bytes:
        """Read a stream to its end, and hand each event to the relay as it arrives.

        The last events wait in `relay.reply`, so that an app cannot finish before its call has been recorded.
        """
        head, ending = _as_reply(response, b""), b""
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as limit:
                async for chunk in response.aiter_bytes():
                    for raw, event in stream.feed(chunk):
                        kind = event.get("type")
                        if kind == "error":
                            if relay:
                                relay.reply = head._replace(body=_without_secrets(raw, self._headers))
                            raise self.failure(200, error_of(event), model, {}, relay)
                        if ending or kind == "message_stop":
                            ending += raw
                            limit.reschedule(asyncio.get_running_loop().time() + _LINGER)
                        elif relay:
                            _hand_on(relay, kind, head._replace(body=raw))
        if relay:
            relay.reply = head._replace(body=ending + stream.rest)
        return json.dumps(stream.message()).encode()


def _hand_on(relay: Relay, kind: object, event: Reply) -> None:
    """Pass an event to the app. Until content has gone, a second try can continue the message of the first."""
    if kind == "message_start" and relay.opened:
        return
    relay.opened |= kind == "message_start"
    relay.committed |= kind not in ("message_start", "ping", None)
    relay.events.put_nowait(event)


def _as_reply(response: httpx2.Response, body: bytes) -> Reply:
    return Reply(response.status_code, response.headers.multi_items(), body)


def _without_secrets(text: bytes, headers: Mapping[str, str]) -> bytes:
    """An error's text without the credentials that were sent in these headers, which it may quote."""
    for secret in keys_in_headers(headers):
        text = text.replace(secret.encode(errors="surrogateescape"), b"[key]")
    return text
