"""The server behind a review's page. It is on loopback, behind a secret, and closed to every other origin."""

import asyncio
import secrets
import socket
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ValidationError

from .edits import Edit
from .sitting import Sitting

MOST_BYTES = 16 * 2**20
"""The size of one change. An input may hold an image."""
_COPY_AFTER = 2
"""Seconds without a change before the read-only copy is written again, which takes a while for many cases."""
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_OPENER = """\
<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="referrer" content="no-referrer"><title>Review</title>
<meta http-equiv="refresh" content="0; url={0}"><a href="{0}">Open the review</a></html>
"""


class _Sync(BaseModel):
    have: int
    """The version that the page shows."""
    edit: Edit | None = None


class _Listener:
    def __init__(self, sitting: Sitting, port: int) -> None:
        self._sitting, self._secret = sitting, secrets.token_urlsafe(32)
        self._hosts = (f"127.0.0.1:{port}", f"localhost:{port}")
        self._tabs: set[web.WebSocketResponse] = set()
        self.address = f"http://{self._hosts[0]}/{self._secret}/"
        self.changed, self.closed = asyncio.Event(), asyncio.Event()

    async def serve(self, listening: socket.socket) -> None:
        app = web.Application(middlewares=[self._guard], client_max_size=MOST_BYTES)
        app.add_routes(
            [web.get("/{key}/", self._page), web.post("/{key}/sync", self._sync), web.get("/{key}/news", self._news)]
        )
        app.on_response_prepare.append(_add_headers)
        await (runner := web.AppRunner(app, access_log=None, shutdown_timeout=2)).setup()
        await web.SockSite(runner, listening).start()
        announcing = asyncio.create_task(self._announce())
        await self.closed.wait()
        announcing.cancel()
        await self._tell_tabs()
        await asyncio.gather(*(tab.close() for tab in self._tabs), return_exceptions=True)
        await runner.cleanup()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """The Host keeps out a site whose name points at this machine, and the Origin any other site's script."""
        host, key = request.headers.get("Host"), request.raw_path.split("/")[1:2]
        if not secrets.compare_digest("".join(key).encode(errors="replace"), self._secret.encode()):
            raise web.HTTPForbidden(text="This is not the review's address. The waiting command names it.")
        opens_page = request.method in ("GET", "HEAD") and request.path.endswith("/")
        origin = request.headers.get("Origin", f"http://{host}" if opens_page else "")
        if host not in self._hosts or origin != f"http://{host}":
            raise web.HTTPForbidden(text="Only the review's own page may ask for this.")
        return await handler(request)

    async def _page(self, request: web.Request) -> web.Response:
        page = await asyncio.to_thread(self._sitting.page)
        return web.Response(body=page.encode(errors="replace"), content_type="text/html", charset="utf-8")

    async def _sync(self, request: web.Request) -> web.Response:
        """Make the page's change, if it sent one, and answer with all that the page lacks."""
        if request.content_type != "application/json":
            raise web.HTTPUnsupportedMediaType(text="Only JSON is taken.")
        try:
            asked = _Sync.model_validate_json(await request.read())
        except ValidationError:
            raise web.HTTPBadRequest(text="The change cannot be read. Its text may hold half a character.") from None
        refusal = await asyncio.to_thread(self._sitting.edit, asked.edit) if asked.edit else None
        return web.json_response(await asyncio.to_thread(self._sitting.state, asked.have) | {"refusal": refusal})

    async def _news(self, request: web.Request) -> web.WebSocketResponse:
        """Tells a tab of each new version, and of the end. A browser allows only six requests that stay open."""
        await (tab := web.WebSocketResponse(timeout=1, max_msg_size=1024)).prepare(request)
        self._tabs.add(tab)
        try:
            await self._tell_tabs()
            await tab.receive()
        finally:
            self._tabs.discard(tab)
        return tab

    async def _tell_tabs(self) -> None:
        news = {"version": self._sitting.version, "ended": self._sitting.ended}
        await asyncio.gather(*(tab.send_json(news) for tab in self._tabs), return_exceptions=True)

    async def _announce(self) -> None:
        while True:
            try:
                await asyncio.wait_for(self.changed.wait(), _COPY_AFTER)
            except TimeoutError:
                with suppress(OSError):  # It is tried again, and at the end its failure stops the command.
                    await asyncio.to_thread(self._sitting.write_copy)
            else:
                self.changed.clear()
                await self._tell_tabs()


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


@contextmanager
def listening(sitting: Sitting, opener: Path) -> Generator[str]:
    """Serve the page, and yield its address. `opener` leads there, so that no browser's arguments need hold it."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        loop, listener = asyncio.new_event_loop(), _Listener(sitting, server.getsockname()[1])
        sitting.on_change = lambda: loop.call_soon_threadsafe(listener.changed.set)

        def serve() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(listener.serve(server))

        (thread := Thread(target=serve, name="review", daemon=True)).start()
        try:
            opener.unlink(missing_ok=True)
            opener.touch(0o600, exist_ok=False)
            opener.write_text(_OPENER.format(listener.address), encoding="utf-8")
            yield listener.address
        finally:
            sitting.close()
            loop.call_soon_threadsafe(listener.closed.set)
            thread.join()
            opener.unlink(missing_ok=True)
