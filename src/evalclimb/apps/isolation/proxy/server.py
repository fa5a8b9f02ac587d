"""The providers' APIs on the loopback interface, through which a program's calls reach its own trial's `Model`."""

import asyncio
import json
import re
import secrets
import socket
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

from evalclimb.apps.isolation.proxy.dotenv_files import redirect_dotenv
from evalclimb.apps.isolation.proxy.endpoints import Endpoint, redirect, stand_in
from evalclimb.apps.isolation.proxy.http2 import EitherVersion
from evalclimb.apps.isolation.proxy.overrides import Overrides
from evalclimb.apps.isolation.proxy.project import Project
from evalclimb.apps.isolation.proxy.routes import api_path, passed_on, refusal
from evalclimb.apps.isolation.proxy.session import ProxySession
from evalclimb.core.errors import CallFailed, Problem
from evalclimb.core.protocols import Model
from evalclimb.core.records import Json
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.text import to_json
from evalclimb.providers import has_prefix
from evalclimb.providers.claude.failures import STATUSES
from evalclimb.providers.relay import Relay, Reply
from evalclimb.providers.streams import event_stream

if TYPE_CHECKING:
    from aiohttp import web

    from evalclimb.apps.isolation.proxy.exchange import Exchange, Outbound

_KEY_PREFIX = "sk-ant-evalclimb-"
_MOST_MEGABYTES, _MOST_FILE_MEGABYTES = 32, 500
_RESULTS_ADDRESS = re.compile(rb'("results_url":\s*")[^"]*?(/v1/messages/batches/)')
_JSON, _EVENTS = [("content-type", "application/json")], [("content-type", "text/event-stream")]


def new_token() -> str:
    return secrets.token_hex(16)


class Proxy:
    """The server that a program takes for the Claude API, and for the other providers that it calls."""

    def __init__(
        self, api: ApiSettings, account_data: bool = True, project: Project | None = None, claude: bool = True
    ) -> None:
        """Without `account_data`, the Claude account's files, skills and batches are out of the program's reach.

        Without `claude`, only the program's calls to other providers are sent here.
        """
        self.used = False
        self.may_earn_keys = True
        """Whether a program that turns out to need its real keys gets them."""
        self.project = project or Project()
        self._api, self._account_data, self._claude = api, account_data, claude
        self._endpoints: dict[str, Endpoint] = {}
        self._sessions: dict[str, ProxySession] = {}
        self._uploaded: set[str] = set()
        self._address = ""
        self._listening: asyncio.Server | None = None

    async def environment(self, token: str, env: Mapping[str, str]) -> dict[str, str]:
        """The variables that send a program's calls here. An empty one is to be unset.

        The address has the token too, for code with its own key.
        """
        if not self._address:
            bound = socket.create_server(("127.0.0.1", 0), backlog=1024)
            self._address = f"http://127.0.0.1:{bound.getsockname()[1]}"
            loop, protocol = asyncio.get_running_loop(), partial(EitherVersion, lambda: self._server(), self._address)
            self._listening = await loop.create_server(protocol, sock=bound, backlog=1024)
        direct = ",".join(filter(None, (env.get("no_proxy") or env.get("NO_PROXY"), "127.0.0.1")))
        endpoints, variables = redirect(self.project, env, f"{self._address}/{token}", token)
        self._endpoints |= endpoints
        if self._claude:
            variables["ANTHROPIC_BASE_URL"] = f"{self._address}/{token}"
            variables |= dict.fromkeys(("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), _KEY_PREFIX + token)
        return variables | dict.fromkeys(("NO_PROXY", "no_proxy"), "*" if direct.startswith("*,") else direct)

    def dotenv(self, token: str, env: Mapping[str, str], text: str) -> str:
        """The text of a `.env` file, with addresses that send a program's calls here. Call `environment` first."""
        endpoints, text = redirect_dotenv(self.project, text, env, f"{self._address}/{token}")
        self._endpoints |= endpoints
        return text

    @asynccontextmanager
    async def open(self, token: str, model: Model, abort: Callable[[], None]) -> AsyncGenerator[ProxySession]:
        """Serve a token for the length of this block. A `Problem` that a call met is raised at its end."""
        session = self._sessions[token] = ProxySession(model, abort, Overrides(self._api))
        try:
            yield session
        finally:
            del self._sessions[token]
            if session.sending:
                for task in session.sending:
                    task.cancel()
                await asyncio.wait(session.sending)
            session.note(*session.overrides.notes)
            if session.problem:
                raise session.problem

    async def close(self) -> None:
        if self._listening:
            self._listening.close()
        if "_server" in self.__dict__:
            self._server.pre_shutdown()
            await self._server.shutdown(1)
        if "_outbound" in self.__dict__:
            await self._outbound.client.close()

    @cached_property
    def _outbound(self) -> "Outbound":
        from evalclimb.apps.isolation.proxy.exchange import Outbound

        return Outbound(self._api)

    @cached_property
    def _server(self) -> "web.Server":
        """The HTTP server, made at the first connection: aiohttp is slow to import, and many apps call no model."""
        from aiohttp import web

        return web.Server(self._handle, access_log=None)

    async def _handle(self, http: "web.BaseRequest") -> "web.StreamResponse":
        keys = (http.headers.get(name, "").partition(_KEY_PREFIX)[2] for name in ("x-api-key", "authorization"))
        token = next((x for x in (http.path[1:].partition("/")[0], *keys) if x in self._sessions), "")
        session, path = self._sessions.get(token), api_path(http.path, token)
        name, _, rest = http.rel_url.raw_path.removeprefix(f"/{token}/").partition("/")
        endpoint = self._endpoints.get(name)
        megabytes = _MOST_FILE_MEGABYTES if session and (endpoint or path == "files") else _MOST_MEGABYTES
        body = bytearray()
        async for chunk in http.content.iter_any():
            body += chunk if len(body) <= megabytes * 2**20 else b""
        if session is None or session is not self._sessions.get(token):
            return _response(_error(401, "This address serves one evalclimb trial, and that trial is not running."))
        if endpoint and http.headers.get("upgrade", "").lower() == "websocket":
            if self.may_earn_keys:  # The worker starts the program again, with the provider's own address.
                self.project.direct.add(endpoint.name)
                session.abort()
            return _response(_error(403, "evalclimb does not pass on a WebSocket."))
        if not endpoint and (refused := refusal(http.method, path, self._uploaded, self._account_data)):
            if refused[0] == 403:
                session.note(f"A request was refused. {refused[1]}")
            return _response(_error(*refused))
        if len(body) > megabytes * 2**20:
            return _response(_error(413, f"The request is over {megabytes} MB."))
        relay = Relay(http.method, path, http.rel_url.raw_query_string, passed_on(http.headers.items()), bytes(body))
        if endpoint:
            relay.path = f"/{rest}"
            exchange = self._exchange(session, endpoint, relay, http.headers, token)
            answer, error = exchange.answer, exchange.error
        elif path == "messages":
            answer, error = partial(self._message, session, relay), _error
        else:
            answer, error = partial(self._other, session, relay, token), _error
        task = asyncio.create_task(_answer(session, relay, answer, error))  # The end of the trial can cancel it.
        session.sending.add(task)
        task.add_done_callback(session.sending.discard)
        task.add_done_callback(lambda _: relay.events.put_nowait(None))
        return await _respond(http, relay, task)

    def _exchange(
        self, session: ProxySession, endpoint: Endpoint, relay: Relay, headers: Mapping[str, str], token: str
    ) -> "Exchange":
        """A request to another provider. It keeps the program's own credentials, with the real key for a stand-in."""
        from evalclimb.apps.isolation.proxy.exchange import Exchange
        from evalclimb.apps.isolation.proxy.upstream import KEY_HEADERS, Upstream

        # Our own Claude key is for our own address alone, so its stand-in is left out.
        for name in (name for name in KEY_HEADERS if name in headers and _KEY_PREFIX not in headers[name]):
            relay.headers[name] = headers[name]
            for one in self._endpoints.values():
                relay.headers[name] = relay.headers[name].replace(stand_in(token, one.name), one.key)
        exchange = Exchange(self._outbound, session, Upstream(self._outbound.client, endpoint, relay))
        self.used |= exchange.converses
        return exchange

    async def _message(self, session: ProxySession, relay: Relay) -> Reply:
        self.used = True
        request = self._overridden(session, relay)
        call = await session.send(request, relay)
        if relay.reply:
            return relay.reply
        # Another provider or a batch answered, so there are no bytes to pass on.
        if request.get("stream"):
            return Reply(200, _EVENTS, event_stream(call.response))
        return Reply(200, _JSON, to_json(call.response).encode())

    async def _other(self, session: ProxySession, relay: Relay, token: str) -> Reply:
        counts = relay.path == "messages/count_tokens"
        elsewhere = counts and has_prefix(self._overridden(session, relay)["model"])
        if elsewhere or not (forward := getattr(session.model, "forward", None)):
            raise CallFailed(f"This model does not serve /v1/{relay.path}.", "app", 404)
        await forward(relay)
        assert relay.reply
        if (relay.method, relay.path) == ("POST", "files"):
            with suppress(ValueError, LookupError, TypeError):
                self._uploaded.add(json.loads(relay.reply.body)["id"])
        if relay.path.startswith("messages/batches"):  # The SDKs follow this address, with their stand-in key.
            here = rb"\g<1>%s\2" % f"{self._address}/{token}".encode()
            return relay.reply._replace(body=_RESULTS_ADDRESS.sub(here, relay.reply.body))
        return relay.reply

    def _overridden(self, session: ProxySession, relay: Relay) -> Json:
        """The request with the overrides. The relay keeps the app's own bytes unless they change something."""
        try:
            own: Json = {**json.loads(relay.body)}
            request = session.overrides.apply(own, relay.headers, counting=relay.path != "messages")
            most = request.get("max_tokens", 0)  # The API refuses a request without it, and the app should hear that.
            whole = isinstance(request["model"], str) and isinstance(request["messages"], list) and 0 <= most < 2**31
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            whole, own, request = False, {}, {}
        if not whole:
            raise CallFailed("The body must be JSON with `model`, `messages` and `max_tokens`.", "app", 400)
        if not self._api.model and has_prefix(request["model"]):
            raise CallFailed("Choose another provider's model with `app.override.model` in eval.yaml.", "app", 400)
        if request != own:
            relay.body = to_json(request).encode()
        return request


async def _answer(
    session: ProxySession, relay: Relay, answer: Callable[[], Awaitable[Reply]], error: Callable[[int, str], Reply]
) -> Reply:
    """The reply to a request, however it ends. A failure is also told to the trial, whatever the program does."""
    asked = f"{relay.method} {relay.path}?{relay.query}".encode() + relay.body
    try:
        reply = await answer()
    except CallFailed as failure:
        if failure.fault == "provider":
            session.outages[asked] = failure
        return relay.reply or error(failure.http_status, str(failure))
    except Exception as problem:  # Whatever the program would make of an error, this one must stop the run.
        session.problem = problem
        session.abort()
        return error(503, str(problem) if isinstance(problem, Problem) else "evalclimb failed.")
    session.outages.pop(asked, None)
    return reply


async def _respond(http: "web.BaseRequest", relay: Relay, task: asyncio.Task[Reply]) -> "web.StreamResponse":
    """Send a stream's events as they arrive, and then the end of the reply, which is all of one that is no stream."""
    from aiohttp import web

    stream = None
    with suppress(ConnectionError):  # The app may stop reading. The call goes on, so that its price is known.
        while event := await relay.events.get():
            if stream is None:
                stream = web.StreamResponse(status=event.status, headers=passed_on(event.headers))
                await stream.prepare(http)
            await stream.write(event.body)
        last = _error(401, "The trial is over.") if task.cancelled() else task.result()
        if stream is None:
            return _response(last)
        error_event = b"event: error\ndata: %s\n\n" % b" ".join(last.body.splitlines())
        await stream.write_eof(last.body if last.status < 300 else error_event)
    return stream or web.Response()


def _response(reply: Reply) -> "web.Response":
    from aiohttp import web

    retried = {"x-should-retry": "false"} if reply.status >= 400 else {}  # The gateway has made the retries.
    return web.Response(status=reply.status, headers=passed_on(reply.headers) | retried, body=reply.body)


def _error(status: int, message: str) -> Reply:
    kind = next((name for name, code in STATUSES.items() if code == status), "api_error")
    return Reply(status, _JSON, to_json({"type": "error", "error": {"type": kind, "message": message}}).encode())
