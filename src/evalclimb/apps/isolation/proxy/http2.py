"""Lets the proxy take HTTP/2, which is all that AWS's JavaScript client for Bedrock speaks.

aiohttp serves only HTTP/1, so each stream is made again as a request of that version to the proxy's own address.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from evalclimb.apps.isolation.proxy.routes import passed_on

_PREFACE, _FRAME_HEAD = 24, 9
"""Their lengths. A frame's head starts with three bytes for the length of the rest, and one for its type."""
_GOAWAY = 7


class EitherVersion(asyncio.Protocol):
    """Hands a connection to the server of its version, which its first bytes tell."""

    def __init__(self, http1: Callable[[], asyncio.Protocol], address: str) -> None:
        self._http1, self._address, self._start = http1, address, b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._start += data
        if len(self._start) >= 4:
            server = _Http2(self._address) if self._start.startswith(b"PRI ") else self._http1()
            self._transport.set_protocol(server)
            server.connection_made(self._transport)
            server.data_received(self._start)


class _WithoutGoodbye:
    """A client's bytes, less its GOAWAY frames.

    Node sends one once it has a reply's headers, and goes on reading. h2 takes it for the end of the connection.
    """

    def __init__(self) -> None:
        self._waiting, self._preface = bytearray(), _PREFACE

    def passed(self, data: bytes) -> bytes:
        passed, waiting = bytearray(data[: self._preface]), self._waiting
        waiting += data[self._preface :]
        self._preface -= len(passed)
        while len(waiting) >= (end := _FRAME_HEAD + int.from_bytes(waiting[:3])):
            if waiting[3] != _GOAWAY:
                passed += waiting[:end]
            del waiting[:end]
        return bytes(passed)


class _Http2(asyncio.Protocol):
    """One connection."""

    def __init__(self, address: str) -> None:
        from h2.config import H2Configuration
        from h2.connection import H2Connection

        self._address, self._h2 = address, H2Connection(H2Configuration(client_side=False))
        self._frames = _WithoutGoodbye()
        self._headers: dict[int, list[tuple[str, str]]] = {}
        self._bodies = defaultdict[int, bytearray](bytearray)
        self._replies: set[asyncio.Task[None]] = set()
        self._heard = asyncio.Event()
        """The client has sent something, which may have made room for more of a reply."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.Transport", transport)
        self._h2.initiate_connection()

    def connection_lost(self, exc: Exception | None) -> None:
        for task in self._replies:
            task.cancel()

    def data_received(self, data: bytes) -> None:
        from h2 import events
        from h2.exceptions import ProtocolError

        try:
            for event in self._h2.receive_data(self._frames.passed(data)):
                if isinstance(event, events.RequestReceived):
                    self._begin(event.stream_id, [(x.decode(), y.decode(errors="replace")) for x, y in event.headers])
                elif isinstance(event, events.DataReceived):
                    self._bodies[event.stream_id] += event.data
                    self._h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                elif isinstance(event, events.StreamEnded):
                    self._answer(event.stream_id)
        except ProtocolError:
            self._transport.close()
        self._flush()
        self._heard.set()

    def _begin(self, stream: int, headers: list[tuple[str, str]]) -> None:
        self._headers[stream] = headers
        if dict(headers).get(":path", "").endswith("bidirectional-stream"):  # Its request has no end to wait for.
            headers.append(("upgrade", "websocket"))
            self._answer(stream)

    def _answer(self, stream: int) -> None:
        if headers := self._headers.pop(stream, None):
            self._replies.add(task := asyncio.create_task(self._reply(stream, headers, self._bodies.pop(stream, b""))))
            task.add_done_callback(self._replies.discard)

    async def _reply(self, stream: int, headers: list[tuple[str, str]], body: bytes | bytearray) -> None:
        import aiohttp
        from h2.exceptions import ProtocolError
        from yarl import URL

        named, own = dict(headers), [pair for pair in headers if pair[0][0] != ":"]
        url = URL(self._address + named[":path"], encoded=True)
        with suppress(ProtocolError):  # The client has given up the stream.
            try:
                async with aiohttp.request(
                    named[":method"],
                    url,
                    headers=own,
                    data=body,
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(),
                ) as reply:
                    sent = passed_on(reply.headers.items())
                    self._h2.send_headers(stream, [(":status", str(reply.status)), *sent.items()])
                    async for chunk in reply.content.iter_any():
                        await self._send(stream, chunk)
                self._h2.end_stream(stream)
            except aiohttp.ClientError:
                self._h2.reset_stream(stream)
        self._flush()

    async def _send(self, stream: int, data: bytes) -> None:
        while data:
            if (room := min(self._h2.local_flow_control_window(stream), self._h2.max_outbound_frame_size)) > 0:
                self._h2.send_data(stream, data[:room])
                self._flush()
                data = data[room:]
            else:
                self._heard.clear()
                await self._heard.wait()

    def _flush(self) -> None:
        if not self._transport.is_closing():
            self._transport.write(self._h2.data_to_send())
