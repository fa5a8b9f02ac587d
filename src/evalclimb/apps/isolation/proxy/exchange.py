"""A program's request to a provider other than the Claude API: overridden, sent, recorded and answered."""

from collections import defaultdict
from dataclasses import dataclass, field

from evalclimb.apps.isolation.proxy.crossing import send_across
from evalclimb.apps.isolation.proxy.dialects.chat import Chat
from evalclimb.apps.isolation.proxy.dialects.dialect import Dialect, error_in
from evalclimb.apps.isolation.proxy.dialects.responses import Responses
from evalclimb.apps.isolation.proxy.framing import AWS_FRAMES, SERVER_SENT, aws_frame, server_sent
from evalclimb.apps.isolation.proxy.session import ProxySession
from evalclimb.apps.isolation.proxy.targets import IMAGE_USD, Target, assumed_usd, is_unbounded, target_of
from evalclimb.apps.isolation.proxy.upstream import Upstream, new_client
from evalclimb.core.errors import CallFailed
from evalclimb.core.json_values import as_object, pick
from evalclimb.core.records import Json
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.text import to_json
from evalclimb.providers import has_prefix
from evalclimb.providers.prices import UNCOUNTED, unpriced
from evalclimb.providers.relay import RELAY, Reply
from evalclimb.providers.services.adapting import Adaptation, called_for, without_parameter
from evalclimb.providers.services.addresses import is_private
from evalclimb.providers.streams import MessageStream

_JSON = [("content-type", "application/json")]


@dataclass
class Outbound:
    """What one proxy's exchanges share."""

    api: ApiSettings
    learnt: defaultdict[str, list[Adaptation]] = field(default_factory=lambda: defaultdict(list))
    """By model, the adaptations that its refusals have called for."""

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
        self._relay.self_hosted = self._provider == "openai" and is_private(upstream.endpoint.origin)

    @property
    def converses(self) -> bool:
        return self._dialect.converses

    async def answer(self) -> Reply:
        target, session, dialect = self._target, self._session, self._dialect
        if not target:
            return await self._without_tokens()
        on_claude = self._provider == "anthropic"  # Its ids need no prefix.
        own_model = target.model if on_claude and not has_prefix(target.model) else f"{self._provider}:{target.model}"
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
        if on_claude and not has_prefix(after["model"]):
            name = after["model"]
        elif prefix != self._provider:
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
            free = f"{after['model']} has no known price, and is on your own server, so no limit holds it."
            session.note(free if self._relay.self_hosted else unpriced(after["model"]))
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
        if is_unbounded(relay.method, relay.path):
            why = (
                "evalclimb does not pass on a batch, a training job or a video, because its cost could not be held to "
                f"the budget. To allow it outside the budget, set `app.direct: [{self._upstream.endpoint.name}]`."
            )
            self._session.note(f"A request was refused. {why}")
            raise CallFailed(why, "app", 403)
        dollars = assumed_usd(relay.method, relay.path, self._own)
        relay.extra_usd = 0.0 if relay.self_hosted else dollars
        await forward(relay)
        assert relay.reply
        if dollars:
            self._note_untallied(f"POST {relay.path}")
        return relay.reply

    def _note_untallied(self, what: str) -> None:
        counted = f" It counts as ${self._relay.extra_usd:g} against the budget." if self._relay.extra_usd else ""
        self._session.spent_unknown(f"{what} has no known price")
        why = f"A request to `{self._provider}:` was for something other than tokens, such as an image"
        self._session.note(f"{why}, so its cost is unknown.{counted}")

    def _count_extras(self, message: Json) -> None:
        """Tell the budget and the trial of what a reply's tokens, at their standard price, do not cover."""
        assert self._target
        images = sum(x["type"] == "server_tool_use" and x["name"] == "image_generation" for x in message["content"])
        if self._provider == "bedrock" and not self.converses and "embed" not in self._target.model:
            images += bool(message["usage"].get(UNCOUNTED))
        if images:
            self._relay.extra_usd = images * IMAGE_USD
            self._note_untallied("An image")
        if self._provider == "openai" and (tier := self._own.get("service_tier")) in ("priority", "flex"):
            self._session.spent_unknown(f"The service tier `{tier}` has no known price")
            self._session.note(f"The app asks for the service tier `{tier}`, so its cost is unknown.")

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
        self._relay.path = target.path_for(name) or self._relay.path
        if self._provider == "openai" or not target.around_model:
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
        learnt, had = self._outbound.learnt[self._upstream.model or ""], list[Adaptation]()
        while True:
            for one in learnt[len(had) :]:
                had.append(one)
                if (body := one.change(self._sent)) != self._sent:
                    self._send(body)
                    self._session.note(f"{self._upstream.model} {one.notice}")
            try:
                message = await self._upstream.attempt(stream)
            except CallFailed:
                if not (more := self._called_for(had)):
                    raise
                learnt += [one for one in more if one not in learnt]
            else:
                if self._target:
                    self._count_extras(message)
                if self._upstream.endpoint.name == "azure" and (served := message.get("model")):
                    message["usage"]["model"] = f"openai:{served}"  # A deployment's name says nothing of its price.
                return message

    def _called_for(self, had: list[Adaptation]) -> list[Adaptation]:
        """What answers a refusal that the proxy caused: by adding the parameter, or by changing the model."""
        if not ((reply := self._relay.reply) and self._provider == "openai" and self._target):
            return []
        said = reply.body.decode(errors="replace")
        said = f"{pick(error_in(as_object(said) or {}), 'param')} {said}"
        moved = self._upstream.model != f"openai:{self._target.model}"
        ours = (
            one
            for name, one in without_parameter().items()
            if name not in self._outbound.api.params
            and (moved or self._sent.get(field := name.partition(".")[0]) != self._own.get(field))
        )
        return called_for(reply.status, said, self._sent, ours, had)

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
