"""A Messages API on the loopback interface, through which a program's calls reach its own trial's `Model`."""

import asyncio
import secrets
import socket
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import orjson

from ...core.errors import CallFailed, Problem
from ...core.protocols import Model
from ...core.records import Call, Json
from ...core.requests import apply
from ...core.settings.app import ApiSettings
from .events import event_stream

if TYPE_CHECKING:
    from aiohttp import web

_KEY_PREFIX = "sk-ant-evalclimb-"
_PASSED_ON = ("anthropic-version", "anthropic-beta")
_LARGEST_REQUEST = 32 * 2**20
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
}
_Reply = tuple[int, str, bytes]


@dataclass
class Line:
    """One trial's calls."""

    model: Model
    abort: Callable[[], None]
    """Stops the program."""
    calls: list[Call] = field(default_factory=list[Call])
    outages: dict[bytes, CallFailed] = field(default_factory=dict[bytes, CallFailed])
    """Requests that failed at the provider, and were not tried again with success."""
    problem: Exception | None = None
    sending: set[asyncio.Task[Call]] = field(default_factory=set[asyncio.Task[Call]])


def new_token() -> str:
    return secrets.token_hex(16)


class Endpoint:
    def __init__(self, api: ApiSettings) -> None:
        self.used = False
        self._api = api
        self._lines: dict[str, Line] = {}
        self._socket: socket.socket | None = None
        self._listening: asyncio.Server | None = None

    async def environment(self, token: str, env: Mapping[str, str]) -> dict[str, str]:
        """What sends a program's calls here. The token is in the address too, for code that brings its own key."""
        if self._socket is None:
            self._socket = socket.create_server(("127.0.0.1", 0), backlog=1024)
            loop = asyncio.get_running_loop()
            self._listening = await loop.create_server(lambda: self._server(), sock=self._socket, backlog=1024)
        direct = ",".join(filter(None, (env.get("no_proxy") or env.get("NO_PROXY"), "127.0.0.1")))
        return {
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{self._socket.getsockname()[1]}/{token}",
            "ANTHROPIC_API_KEY": _KEY_PREFIX + token,
            **dict.fromkeys(("NO_PROXY", "no_proxy"), "*" if direct.startswith("*,") else direct),
        }

    @asynccontextmanager
    async def open(self, token: str, model: Model, abort: Callable[[], None]) -> AsyncGenerator[Line]:
        """The token works only inside this block. A `Problem` that a call met is raised at its end."""
        line = self._lines[token] = Line(model, abort)
        try:
            yield line
        finally:
            del self._lines[token]
            if line.sending:
                for task in line.sending:
                    task.cancel()
                await asyncio.wait(line.sending)
            if line.problem:
                raise line.problem

    async def close(self) -> None:
        if self._listening:
            self._listening.close()
        if "_server" in self.__dict__:
            self._server.pre_shutdown()
            await self._server.shutdown(1)

    @cached_property
    def _server(self) -> "web.Server":
        """Made at the first connection, because aiohttp is slow to import and many apps call no model."""
        from aiohttp import web

        async def handle(request: web.BaseRequest) -> web.Response:
            body = bytearray()
            async for chunk in request.content.iter_any():
                body += chunk if len(body) <= _LARGEST_REQUEST else b""
            status, kind, reply = await self._answer(request.method, request.path, request.headers, bytes(body))
            # Retries have been made already, behind `Model.send`.
            return web.Response(status=status, body=reply, content_type=kind, headers={"x-should-retry": "false"})

        return web.Server(handle, access_log=None)

    async def _answer(self, method: str, path: str, headers: Mapping[str, str], body: bytes) -> _Reply:
        key = headers.get("x-api-key") or headers.get("authorization", "")
        line = self._lines.get(path[1:].partition("/")[0]) or self._lines.get(key.partition(_KEY_PREFIX)[2])
        if line is None:
            return _error(401, "This address serves one evalclimb trial, and that trial is not running.")
        counter = getattr(line.model, "count_tokens", None) if path.endswith("/v1/messages/count_tokens") else None
        if method != "POST" or not (counter or path.endswith("/v1/messages")):
            return _error(404, "During an eval, only POST /v1/messages and /v1/messages/count_tokens are served.")
        if len(body) > _LARGEST_REQUEST:
            return _error(413, "The request is over 32 MB.")
        passed = {name: headers[name] for name in _PASSED_ON if name in headers}
        try:
            if counter:
                count = await counter(self._to_count(body), passed)
                line.outages.pop(body, None)
                return 200, "application/json", orjson.dumps(count)
            self.used = True
            request = self._request(body)
            stream = request.pop("stream", False)
            if passed:
                request["extra_headers"] = passed
            call = await _send(line, request)
        except CallFailed as failure:
            if failure.fault == "provider":
                line.outages[body] = failure
            return _error(failure.http_status, str(failure))
        except Exception as problem:  # Whatever the program would make of an error, this one must stop the run.
            line.problem = problem
            line.abort()
            return _error(503, str(problem) if isinstance(problem, Problem) else "evalclimb failed.")
        line.outages.pop(body, None)
        line.calls.append(call)
        if stream:
            return 200, "text/event-stream", event_stream(call.response)
        return 200, "application/json", orjson.dumps(call.response)

    def _to_count(self, body: bytes) -> Json:
        """Of the overrides, only the model changes a count."""
        with suppress(ValueError, TypeError, KeyError):
            request = cast("dict[str, Any]", {**orjson.loads(body)})
            if isinstance(request["model"], str):
                return request | {"model": self._api.model or request["model"]}
        raise CallFailed("The body must be JSON with `model` and `messages`.", "app", 400)

    def _request(self, body: bytes) -> Json:
        try:
            request = cast("dict[str, Any]", {**orjson.loads(body)})
            request.pop("extra_headers", None)
            request = apply(self._api, request)
            whole = (type(request["model"]), type(request["messages"]), type(request["max_tokens"])) == (str, list, int)
        except (ValueError, TypeError, KeyError):
            whole, request = False, {}
        if not whole:
            raise CallFailed("The body must be JSON with `model`, `messages` and `max_tokens`.", "app", 400)
        if request["model"].startswith("local:") and not self._api.model:
            raise CallFailed("Choose a local model with `app.override.model` in eval.yaml.", "app", 400)
        return request


async def _send(line: Line, request: Json) -> Call:
    """In a task of its own, which the end of the trial can cancel."""
    task = asyncio.create_task(line.model.send(request))
    line.sending.add(task)
    await asyncio.wait([task])
    line.sending.discard(task)
    if task.cancelled():
        raise CallFailed("The trial is over.", "app", 401)
    return task.result()


def _error(status: int, message: str) -> _Reply:
    error = {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}
    return status, "application/json", orjson.dumps({"type": "error", "error": error})
