"""A program's request to a provider other than the Claude API: overridden, sent, recorded and answered."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from evalclimb.apps.isolation.proxy.crossing import send_across
from evalclimb.apps.isolation.proxy.dialects.chat import Chat
from evalclimb.apps.isolation.proxy.dialects.dialect import Dialect, error_in, stated
from evalclimb.apps.isolation.proxy.dialects.responses import Responses
from evalclimb.apps.isolation.proxy.framing import AWS_FRAMES, SERVER_SENT, aws_frame, server_sent
from evalclimb.apps.isolation.proxy.session import ProxySession
from evalclimb.apps.isolation.proxy.targets import Target, is_free, target_of
from evalclimb.apps.isolation.proxy.upstream import Upstream, new_client
from evalclimb.core.errors import CallFailed
from evalclimb.core.json_values import as_object, pick
from evalclimb.core.records import Json
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.text import to_json
from evalclimb.providers.prices import UNCOUNTED
from evalclimb.providers.relay import RELAY, Reply
from evalclimb.providers.streams import MessageStream

_JSON = [("content-type", "application/json")]
_ADAPTABLE = re.compile(
    r"\b(temperature|top_p|max_tokens|max_completion_tokens|reasoning[._]effort|(presence|frequency)_penalty"
    r"|logit_bias|stop|verbosity|stream_options)\b"
)
_REFUSES = re.compile(r"unsupported|not support|unrecognized|unknown (param|field)|not permitted", re.IGNORECASE)
_RENAMED = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_PLACES = {"reasoning.effort": "reasoning"}


@dataclass
class Outbound:
    """What one proxy's exchanges share."""

    api: ApiSettings
    refused: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By model, the parameters that it has been seen to refuse."""

    def __post_init__(self) -> None:
        self.client = new_client()


class Exchange:
    """One request of a program, from its arrival to its reply."""

    def __init__(self, outbound: Outbound, session: ProxySession, upstream: Upstream) -> None:
        self._outbound, self._session, self._upstream = outbound, session, upstream
        self._relay, self._provider = upstream.relay, upstream.endpoint.provider
        body = self._relay.body
        self._own = (as_object(body.decode(errors="replace")) if body.lstrip().startswith(b"{") else None) or {}
        self._target = target_of(self._provider, self._relay.method, self._relay.path, self._own)
        kind = self._target.dialect if self._target else Dialect
        self._dialect = session.dialects.setdefault(kind, kind())
        self._sent = self._own
        self._relay.upstream = self._attempt

    @property
    def converses(self) -> bool:
        return self._dialect.converses

    async def answer(self) -> Reply:
        target, session, dialect = self._target, self._session, self._dialect
        if not target:
            return await self._without_tokens()
        own_model = f"{self._provider}:{target.model}"
        try:
            before: Json = {**dialect.request(self._own), "model": own_model}
            after = self._with_overrides(before)
            if not (isinstance(before["messages"], list) and 0 <= before.get("max_tokens", 0) < 2**31):
                raise ValueError
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            if self._outbound.api != ApiSettings():
                raise CallFailed("The request is malformed, so `app.override` cannot be applied.", "app", 400) from None
            before = after = {**Dialect().request(self._own), "model": own_model}  # Its provider may know better.
        prefix, _, name = after["model"].partition(":")
        if prefix != self._provider:
            call = await send_across(session, dialect, self._own, after, self._provider)
            return self._converted(target, call.response)
        request = before if after is before else self._override(target, name, before, after)
        self._upstream.dialect, self._upstream.model = dialect, after["model"]
        self._ask_for_usage()
        if dialect.converses:
            call = await session.send(request, self._relay)
        else:
            if self._outbound.api != ApiSettings() and self._provider == "bedrock" and "embed" not in target.model:
                session.note(f"`app.override` was not applied to InvokeModel for {target.model}. Use Converse.")
            call = await session.model.send({**request, RELAY: self._relay})
        if call.response["usage"].get(UNCOUNTED):
            session.note(f"{after['model']} reported no token counts, so the cost of its calls is unknown.")
        elif call.cost_usd is None:
            session.note(f"{after['model']} has no known price, so it is outside the budget. State it in `prices`.")
        if isinstance(dialect, Responses) and (events := self._upstream.events):
            dialect.remember(self._own, dialect.ending(events) or events[0])
        return self._relay.reply or self._converted(target, call.response)

    def error(self, status: int, message: str) -> Reply:
        """An error of the proxy's own, in the form that the program's SDK reads."""
        error = {"type": "api_error" if status >= 500 else "invalid_request_error", "message": message}
        if self._relay.committed:
            return Reply(200, [], self._frame(self._dialect.error_event(error)))
        kind = "InternalServerException" if status >= 500 else "ValidationException"
        body = {"type": "error", "error": error, "message": message}
        return Reply(status, [*_JSON, ("x-amzn-errortype", kind)], to_json(body).encode())

    async def _without_tokens(self) -> Reply:
        """Pass on a request that reports no tokens, such as one for a file, an image or speech."""
        relay = self._relay
        if not (forward := getattr(self._session.model, "forward", None)):
            raise CallFailed("This model serves only requests for a reply.", "app", 404)
        await forward(relay)
        assert relay.reply
        if not is_free(relay.method, relay.path):
            why = f"A request to `{self._provider}:` for something other than tokens, such as an image or a batch,"
            self._session.spent_unknown(f"POST {relay.path} has no known price")
            self._session.note(f"{why} was passed on. Its cost is unknown, and outside the budget.")
        return relay.reply

    def _with_overrides(self, before: Json) -> Json:
        """The Messages request as the overrides leave it. It is the same object when there are none for it."""
        api = self._outbound.api
        if not self.converses or api == ApiSettings():
            return before
        if self._provider == "openai" and (model := api.model or before["model"]).startswith("openai:"):
            return before | {"model": model}  # The dialect writes the settings, and `_attempt` adapts them.
        return self._session.overrides.apply(before, self._relay.headers)

    def _override(self, target: Target, name: str, before: Json, after: Json) -> Json:
        """Write the overrides into the program's own format. Returns what is then sent, as a Messages request."""
        sent = self._dialect.overridden(self._own, self._outbound.api, before, after)
        if path := target.path_for(name):
            self._relay.path = path
        else:
            sent = sent | {"model": name}
        self._send(sent)
        return {**self._dialect.request(sent), "model": after["model"]}

    def _ask_for_usage(self) -> None:
        """A stream of Chat Completions counts its tokens only when asked. The program does not get that chunk."""
        own = self._own
        counts_on_request = self._provider == "openai" and (isinstance(self._dialect, Chat) or not self.converses)
        if counts_on_request and own.get("stream") and not pick(own, "stream_options.include_usage"):
            self._send(self._sent | {"stream_options": {**(own.get("stream_options") or {}), "include_usage": True}})
            self._upstream.hidden = lambda event: bool(event.get("usage")) and not event.get("choices")

    def _send(self, body: Json) -> None:
        """The relay keeps the program's own bytes until something changes."""
        if body != self._sent:
            self._sent, self._relay.body = body, to_json(body).encode()

    async def _attempt(self, stream: MessageStream) -> Json:
        """One try. No list says what each OpenAI-compatible model accepts, so that is learnt from its refusals."""
        refused, done = self._outbound.refused[self._upstream.model or ""], set[str]()
        while True:
            for name in sorted(refused - done):
                done.add(name)
                self._leave_out(name)
            try:
                return await self._upstream.attempt(stream)
            except CallFailed:
                if not (name := self._refused_parameter()) or name in done:
                    raise
                refused.add(name)

    def _refused_parameter(self) -> str | None:
        """The parameter that a 400 names, if the proxy caused the refusal: by adding it, or by changing the model."""
        reply, api = self._relay.reply, self._outbound.api
        if not (reply and reply.status in (400, 422) and self._provider == "openai" and self._target):
            return None
        said = reply.body.decode(errors="replace")
        found = _ADAPTABLE.search(str(pick(error_in(as_object(said) or {}), "param") or said))
        if not found or not _REFUSES.search(said) or (name := found[0]) in api.params:
            return None
        place = _PLACES.get(name, name)
        ours = self._sent.get(place) != self._own.get(place) or self._sent.get("model") != self._own.get("model")
        return name if ours and place in self._sent else None

    def _leave_out(self, name: str) -> None:
        if (place := _PLACES.get(name, name)) not in self._sent:
            return
        body = {key: value for key, value in self._sent.items() if key != place}
        self._send(body | stated(**{_RENAMED[name]: self._sent[name]} if name in _RENAMED else {}))
        done = f"it was sent as `{_RENAMED[name]}`" if name in _RENAMED else "that was left out"
        self._session.note(f"{self._upstream.model} does not accept this `{name}`, so {done}.")

    def _converted(self, target: Target, message: Json) -> Reply:
        """A message that did not come from the program's own provider, in the program's format."""
        if not target.streamed:
            return Reply(200, _JSON, to_json(self._dialect.reply(message, self._own)).encode())
        body = b"".join(map(self._frame, self._dialect.events(message, self._own)))
        done = b"data: [DONE]\n\n" if isinstance(self._dialect, Chat) else b""
        return Reply(200, [("content-type", AWS_FRAMES if self._provider == "bedrock" else SERVER_SENT)], body + done)

    def _frame(self, event: Json) -> bytes:
        wrapped = "/invoke" in self._relay.path
        return aws_frame(event, wrapped) if self._provider == "bedrock" else server_sent(event)
