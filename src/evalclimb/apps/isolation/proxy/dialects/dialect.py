"""The `Dialect` type. Its own methods serve the calls that are only passed on and priced, such as embeddings."""

from collections.abc import Iterable, Mapping
from typing import ClassVar, Literal

from evalclimb.core.json_values import pick
from evalclimb.core.messages.content import plain
from evalclimb.core.messages.transcript import ASIDE
from evalclimb.core.records import Json
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.text import shorten
from evalclimb.providers.prices import UNCOUNTED, objects_in

Stage = Literal["opening", "content", "ending"]
"""A stream can be tried again during its opening. Its ending is held back until the call has been recorded."""
DONE: Json = {}
"""Stands for `data: [DONE]`, which ends a stream of Chat Completions."""
_SHOWN_CHARACTERS = 2000
_INPUTS = ("input", "prompt", "inputText", "texts", "messages")
_OUTPUTS = ("choices", "generation", "outputs", "outputText", "results", "completion", "output")


class Dialect:
    """One format of requests and replies. Each trial has its own instance, which may remember its earlier replies."""

    converses: ClassVar[bool] = False
    """Its calls ask for the next turn of a conversation, so an override applies to them."""

    def request(self, own: Json) -> Json:
        """The program's request as one to the Messages API, without `model`."""
        given = next((own[name] for name in _INPUTS if name in own), "")
        return {"messages": [{"role": "user", "content": shorten(plain(given), _SHOWN_CHARACTERS)}]}

    def message(self, reply: Json, headers: Mapping[str, str]) -> Json:
        """The provider's reply as a message. It names no model, since a trial's model is the one that conversed."""
        counts: Json = reply.get("amazon-bedrock-invocationMetrics") or {}
        usage: Json = reply.get("usage") or {}
        read = headers.get("x-amzn-bedrock-input-token-count") or counts.get("inputTokenCount")
        written = headers.get("x-amzn-bedrock-output-token-count") or counts.get("outputTokenCount")
        said = next((plain(reply[name]) for name in _OUTPUTS if name in reply), "(not text)")
        return {
            "content": [text_block(shorten(said, _SHOWN_CHARACTERS))],
            "stop_reason": "end_turn",
            ASIDE: True,
            "usage": usage_from(read or usage.get("prompt_tokens"), written or usage.get("completion_tokens")),
        }

    def gathered(self, events: list[Json]) -> Json:
        """The message of a stream's events. Its `stop_reason` is None if they end too soon."""
        return self.message({name: value for event in events for name, value in event.items() if value}, {})

    def stage(self, event: Json) -> Stage:
        return "ending" if event is DONE or "amazon-bedrock-invocationMetrics" in event else "content"

    def overridden(self, own: Json, api: ApiSettings, before: Json, after: Json) -> Json:
        """The program's request with the overrides, which changed it from `before` to `after` in Messages form."""
        return own

    def obstacle(self, own: Json) -> str | None:
        """What in this request only its own provider can serve."""
        return None

    def reply(self, message: Json, own: Json) -> Json:
        """Another provider's message as this dialect's reply."""
        raise NotImplementedError

    def events(self, message: Json, own: Json) -> Iterable[Json]:
        """Another provider's message as this dialect's stream."""
        raise NotImplementedError

    def error_event(self, error: Json) -> Json:
        return {"error": error}


def usage_from(read: int | str | None, written: int | str | None, cached: int = 0, stored: int = 0) -> Json:
    """A message's `usage`. `read` leaves out the tokens that came from the cache, and those `stored` in it."""
    usage: Json = {"input_tokens": max(0, int(read or 0)), "output_tokens": int(written or 0)}
    if read is None:
        return usage | {UNCOUNTED: True}
    return usage | stated(cache_read_input_tokens=cached or None, cache_creation_input_tokens=stored or None)


def stated(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def blocks_of(content: object) -> list[Json]:
    return [text_block(content)] if isinstance(content, str) else objects_in(content)


def error_in(event: Json) -> Json | None:
    """The error that a stream's event or a reply's body reports, in any dialect."""
    error = event.get("error") or pick(event, "response.error") or (event if event.get("type") == "error" else None)
    return {"message": error} if isinstance(error, str) else next(iter(objects_in([error])), None)
