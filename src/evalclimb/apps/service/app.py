"""Runs trials against a service, and tells its own failures from those of the way to it."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from uuid import uuid4

import aiohttp
from yarl import URL

from evalclimb.apps.conversation.dialogue import Dialogue
from evalclimb.apps.conversation.replies import with_report
from evalclimb.apps.isolation.crowding import clock_pause
from evalclimb.apps.isolation.processes import MAX_OUTPUT
from evalclimb.apps.service.reply import NoOutput, Reply, output_of, values_at
from evalclimb.apps.service.request import Request, RequestTemplate, turn_input
from evalclimb.core.errors import BadInput, CallFailed, Outage, TryAgain
from evalclimb.core.eval import Eval
from evalclimb.core.messages.scenarios import app_fields
from evalclimb.core.protocols import Model
from evalclimb.core.records import Answer, AppInput, Json
from evalclimb.core.text import as_text, clean, shorten
from evalclimb.providers.services.addresses import proxy_for
from evalclimb.providers.throttle import Throttle

_UNAVAILABLE = (408, 502, 503, 504, 529)
_REDIRECTS, _MOST_REDIRECTS = (301, 302, 303, 307, 308), 5
_ENOUGH_CASES = 10
"""When this many fail alike with none answered between them, the cause is not in the cases."""
_RESUME = "then run the same command again; finished trials are kept."


class _Unreachable(TryAgain):
    """No connection could be made, so the service never saw the case."""


class HttpApp:
    def __init__(self, eval: Eval) -> None:
        assert eval.settings.app.http
        self._eval, self._output = eval, eval.settings.app.http.output
        self._session_path = eval.settings.app.http.session
        self._template = RequestTemplate(eval.settings.app.http)
        self._service = f"The service at {self._template.origin}"
        self._throttle = Throttle(eval.settings.concurrency)
        self._answered: Callable[[], Request] | None = None
        """Makes a request like the last that the service answered, which shows whether the service is up."""
        self._unavailable, self._names_sessions = 0, False
        self._without_output: set[str] | None = set()
        """The cases whose replies lacked the output. None once one has had it."""

    async def answer(self, given: AppInput, model: Model) -> Answer:
        request = self._template.request(given.input)
        return self._answer_of(await self._send(request, model, lambda: request), given.case_id)

    async def converse(self, given: AppInput, model: Model, dialogue: Dialogue) -> Answer:
        """The conversation has a session id and cookies of its own."""
        fields, cookies = app_fields(given.input), aiohttp.CookieJar(unsafe=True, quote_cookie=False)
        session = self._new_session()

        async def turn(said: list[Json]) -> Answer:
            nonlocal session

            def opening() -> Request:
                """A new conversation, so that a test of the service adds no turn to this one."""
                return self._template.request(turn_input(fields, said[:1], self._new_session()))

            request = self._template.request(turn_input(fields, said, session))._replace(cookies=cookies)
            reply = await self._send(request, model, opening)
            answer = with_report(self._answer_of(reply, given.case_id), reply.text)
            session = self._session_in(reply, session) if answer.status == "ok" else session
            return answer

        return await dialogue.run(turn)

    def _new_session(self) -> object:
        return self._template.no_session if self._session_path else str(uuid4())

    def _session_in(self, reply: Reply, current: object) -> object:
        """The session id for the next turn. A service that names it need do so only once."""
        if not self._session_path:
            return current
        named = (x for x in values_at(reply, self._session_path) if x not in (None, "") and as_text(x).isprintable())
        if (session := next(named, current)) in (None, ""):
            fix = "Set `app.http.session` to the path of the session's id in its JSON."
            if not self._names_sessions:
                raise BadInput(f"The service's reply has no `{self._session_path}`. {fix}", self._said(reply))
            raise CallFailed(f"The service's first reply has no `{self._session_path}`.", "app")
        self._names_sessions = True
        return session

    async def _send(self, request: Request, model: Model, again: Callable[[], Request]) -> Reply:
        """The service's reply, without our keys. If there is one, `again` will serve to test the service."""
        try:
            reply = await self._with_retries(request, model)
            if reply.status >= 300:
                await self._require_access(reply, model)
                raise CallFailed(self._said(reply), "app")
        except CallFailed as failure:
            self._unavailable += failure.fault == "provider"
            if self._unavailable >= min(_ENOUGH_CASES, len(self._eval.cases)):
                raise Outage(f"{self._service} is not available. Check it, {_RESUME}", str(failure)) from None
            raise
        self._answered, self._unavailable = again, 0
        return reply._replace(text=self._template.masked(reply.text))

    def _answer_of(self, reply: Reply, case_id: str) -> Answer:
        answer = self._read(reply, case_id)
        return replace(answer, output=self._template.masked(answer.output))  # The reply may have had it escaped.

    async def close(self) -> None:
        if "_session" in self.__dict__:
            await self._session.close()

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """It keeps no cookies, which would carry one trial into the next. The trial's own limit bounds a reply."""
        limit = aiohttp.ClientTimeout(sock_connect=min(10, self._eval.settings.timeout / 8))
        connector, proxy = aiohttp.TCPConnector(limit=0), proxy_for(self._template.origin)
        return aiohttp.ClientSession(
            connector=connector, timeout=limit, cookie_jar=aiohttp.DummyCookieJar(), proxy=proxy
        )

    async def _with_retries(self, request: Request, model: Model) -> Reply:
        """A case that fails on every try is the app's loss if the service answers another case meanwhile."""
        failures: list[TryAgain] = []
        attempt = partial(self._try, request, failures)
        try:
            return await self._throttle.run(attempt, clock_pause(model))
        except CallFailed as failure:
            if failure.fault == "app" or failures[-1].crowded:
                raise
            if isinstance(failures[-1], _Unreachable):
                advice = f"Check that it is up and that `app.http.url` is right, {_RESUME}"
                raise Outage(f"{self._service} cannot be reached. {advice}", str(failure)) from None
            if not await self._is_up(model):
                raise
        try:
            return await attempt()  # It may have come back just now.
        except TryAgain as again:
            if again.crowded or isinstance(again, _Unreachable):
                raise CallFailed(str(again)) from None
            raise CallFailed(f"{again} (on every try, while it answered another case)", "app") from None

    async def _is_up(self, model: Model) -> bool:
        """Whether the service still answers a request that it answered before. Its time is not this trial's."""
        if not self._answered:
            return False
        try:
            with clock_pause(model)():
                return (await self._try(self._answered(), [], self._eval.settings.timeout)).status < 300
        except (TryAgain, CallFailed):
            return False

    async def _require_access(self, reply: Reply, model: Model) -> None:
        """Stop the run for a refusal that is about the key, the account or the address, and not about the case."""
        status = reply.status
        of_the_case = status == 404 and self._template.case_in_url
        if status not in (401, 402, 403, 404, 405, 407) or of_the_case or await self._is_up(model):
            return
        if status == 402:
            raise Outage(f"{self._service} asks for payment. See to its account, {_RESUME}", self._said(reply))
        settings = "`app.http.url` and `method`" if status in (404, 405) else "the key in `app.http.headers`"
        raise BadInput(f"{self._service} answered HTTP {status}. Check {settings}.", self._said(reply))

    async def _try(self, request: Request, failures: list[TryAgain], seconds: float | None = None) -> Reply:
        """One try. A failure that may pass is raised, and added to `failures`."""
        try:
            async with asyncio.timeout(seconds):
                reply = await self._follow(request)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            cause = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else "no connection in time"
            failures.append(_Unreachable(f"{self._service} cannot be reached: {cause}"))
        except (aiohttp.ClientError, TimeoutError) as error:  # Its text may hold the URL, with a key in the query.
            failures.append(TryAgain(f"{self._service} broke off the connection ({type(error).__name__})"))
        else:
            if reply.status != 429 and reply.status not in _UNAVAILABLE:
                return reply
            crowded = reply.status == 429 or reply.retry_after is not None
            failures.append(TryAgain(self._said(reply), crowded=crowded, wait=reply.retry_after))
        raise failures[-1]

    async def _follow(self, request: Request) -> Reply:
        """Redirects are followed within the service alone, so neither the headers nor the case go anywhere else."""
        url, method, body = URL(request.url, encoded=True), request.method, request.body
        for _ in range(_MOST_REDIRECTS + 1):
            headers = _with_cookies(request, url)
            async with self._session.request(
                method, url, headers=headers, data=body, allow_redirects=False
            ) as response:
                if request.cookies is not None:
                    request.cookies.update_cookies(response.cookies, url)
                reply = Reply(response.status, response.headers, await _text_of(response))
            if reply.status not in _REDIRECTS or "location" not in reply.headers:
                return reply
            try:
                target = url.join(URL(reply.headers["location"], encoded=True))
                leaves = (target.scheme, target.host, target.port) != (url.scheme, url.host, url.port)
            except ValueError:
                return reply
            if leaves:
                elsewhere = self._template.masked(f"{target.scheme}://{target.host_port_subcomponent}", is_error=True)
                raise BadInput(
                    f"{self._service} redirects to {elsewhere}, and was not followed, since that would send your "
                    "headers and cases there. If that is the service, put it in `app.http.url`. If it is a login "
                    "page, check the key in `app.http.headers`."
                )
            url, method, body = (target, "GET", None) if reply.status == 303 else (target, method, body)
        raise CallFailed(f"The service redirected more than {_MOST_REDIRECTS} times.", "app")

    def _said(self, reply: Reply) -> str:
        text = shorten(self._template.masked(reply.text, is_error=True).strip(), 1000)
        return f"The service answered HTTP {reply.status}{': ' + text if text else ''}"

    def _read(self, reply: Reply, case_id: str) -> Answer:
        try:
            output = output_of(reply, self._output)
        except NoOutput as missing:
            error = self._template.masked(str(missing), is_error=True)
            if self._without_output is not None:
                self._without_output.add(case_id)
                if len(self._without_output) >= min(_ENOUGH_CASES, len(self._eval.cases)):
                    fix = "Set `app.http.output` to the path of the answer in its JSON."
                    raise BadInput(f"No reply of the service has `{self._output}`. {fix}", error) from None
            return Answer("", "error", error, "app")
        self._without_output = None
        return Answer(output)


def _with_cookies(request: Request, url: URL) -> dict[str, str]:
    """The request's headers, with its conversation's cookies after any that the user has set."""
    if not request.cookies:
        return request.headers
    pairs = (f"{name}={one.value}" for name, one in request.cookies.filter_cookies(url).items())
    cookie = "; ".join(filter(None, (request.headers.get("cookie"), *pairs)))
    return request.headers | {"cookie": cookie} if cookie else request.headers


async def _text_of(response: aiohttp.ClientResponse) -> str:
    data = bytearray()
    async for chunk in response.content.iter_any():
        data += chunk
        if len(data) > MAX_OUTPUT:
            raise CallFailed(f"The service sent more than {MAX_OUTPUT // 2**20} MB.", "app")
    try:
        return clean(data.decode(response.charset or "utf-8", "replace"))
    except LookupError:
        return data.decode(errors="replace")
