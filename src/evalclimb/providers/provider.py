"""The `Provider` type: one way to reach models, such as the Claude API or a runtime on this machine."""

import inspect
import json
import os
import traceback
import uuid
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, cast

from evalclimb.core import functions
from evalclimb.core.errors import CallFailed, Problem, TryAgain, Unfinished
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.privacy import SHORTEST_QUOTED_KEY, values_of, without_keys
from evalclimb.core.records import Json, Usage
from evalclimb.core.settings.app import ApiSettings, Effort
from evalclimb.core.text import to_json
from evalclimb.providers.relay import Relay
from evalclimb.providers.services.addresses import is_private
from evalclimb.providers.streams import MessageStream

EFFORTS: tuple[Effort, ...] = ("low", "medium", "high", "xhigh", "max")


@dataclass(frozen=True)
class Capabilities:
    """The API settings that one model accepts."""

    efforts: tuple[Effort, ...] = EFFORTS
    """Lowest first. Empty when the model takes none."""
    default_effort: Effort | None = "high"
    """None when the model takes none, or it is not published."""
    min_cached_tokens: int | None = 512
    """A shorter prefix silently goes uncached. None when it is not published."""
    thinks_by_default: bool = True
    thinking: tuple[str, ...] = ("adaptive",)
    """The accepted modes. `budget` stands for a number of tokens."""
    thinks_above_high: bool = False
    """Thinking cannot be switched off at `xhigh` and `max`."""
    forced_tools: bool = True
    prefill: bool = False
    sampling: bool = False
    """It takes `temperature`, `top_p` and `top_k` under an older version of the API, while it does not think."""
    most_tokens: int | None = None
    """The highest `max_tokens`. None when it is not published."""


class Provider(ABC):
    """One way to reach models. A subclass needs only `send`: the gateway adds retries, prices and the budget.

    The class describes the models, with no key or connection. Each run makes one instance, and `__init__` may raise
    `BadInput` for a missing key. Every method gets a model's name without the provider's prefix.
    """

    secrets: ClassVar[tuple[str, ...]] = ()
    """The environment variables that hold its credentials. They are kept from the store, programs and Prefect."""
    endpoint_variables: ClassVar[tuple[str, ...]] = ()
    """The environment variables that decide where a request goes. Trials are reused only while they stay the same."""
    local: ClassVar[bool] = False
    """Its models run on this machine and cost nothing, and a reply takes whatever room the prompt leaves."""
    concurrency: ClassVar[int | None] = None
    """The most calls to one model that are worth having in flight."""
    takes_effort: ClassVar[bool] = False
    """`effort` changes its models' answers, so a ladder and a climb try several."""
    text_only: ClassVar[bool] = False
    """Its models read no images or PDFs."""
    smallest_window: ClassVar[int] = 0
    """A request of up to this many tokens fits all of its models, so `context_window` need not be asked."""

    @abstractmethod
    async def send(self, request: Json) -> Json:
        """Try once to answer a Messages API request, with a message that has `content`, `stop_reason` and `usage`.

        Raise `TryAgain` for a failure that may pass, `CallFailed` to fail this call, or a `Problem` to stop the run.
        """

    async def reply(
        self, request: Json, body: bytes, headers: dict[str, str], relay: Relay | None, stream: MessageStream
    ) -> Json:
        """What the gateway calls: `send`, with its reply checked and its secrets masked. `body` is the request's JSON.

        A provider that speaks the Messages API over HTTP overrides it, to pass on headers, bytes and streams.
        """
        model, quotable = request["model"], values_of(self.secrets, SHORTEST_QUOTED_KEY)
        head = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": model}
        try:
            message = {**head, "stop_sequence": None, **await self.send(json.loads(body))}
            if not _is_whole(message):
                raise ValueError("The reply is incomplete. `text_reply` builds a whole one.")
            return json.loads(without_keys(to_json(message), values_of(self.secrets)))
        except (TryAgain, CallFailed, Problem) as failure:
            failure.args = (without_keys(str(failure), quotable),)
            raise failure from None
        except Exception as error:
            cause = f"{type(self).__name__}.send failed for {model} with {type(error).__name__}."
            advice = "Make it return a message or raise `TryAgain` or `CallFailed`, then run the command again."
            raise Unfinished(f"{cause} {advice}", without_keys(traceback.format_exc(), quotable), model) from None

    @classmethod  # noqa: B027 - optional
    def require_installed(cls, model: str) -> None:
        """Raise `BadInput` if a package that the model needs is missing. `check` calls it too."""

    @classmethod
    def missing_setting(cls) -> str | None:
        """An environment variable that a run would need, and that is not set. `check` warns of it."""
        return cls.secrets[0] if cls.secrets and not any(map(os.environ.get, cls.secrets)) else None

    def load(self, model: str) -> None:  # noqa: B027 - optional
        """Do what is slow or may fail, such as a download, before the first trial. It may block."""

    async def close(self) -> None:  # noqa: B027 - optional
        """Release connections and processes at the end of the run."""

    @classmethod
    def identity(cls, model: str) -> str | None:
        """A fingerprint of what, beside the model's name, decides its answers. Stored trials are reused under it."""
        parts = (cls.send, *(base for base in cls.__mro__ if base not in Provider.__mro__))
        try:
            code = [inspect.findsource(part)[0] for part in parts]  # The whole files, with the helpers in them.
        except (OSError, TypeError):  # The class has no file, as in a notebook.
            code = functions.identity(parts)
        return fingerprint(cls.__qualname__, code, [os.environ.get(name) for name in cls.endpoint_variables])

    @classmethod
    def cost(cls, model: str, usage: Usage, hourly: int, fast: bool, batch: bool) -> float | None:
        """A call's dollars at the list price, or None when that is unknown. The user's `prices` come first.

        `hourly` of the cache writes last an hour. `fast` is for fast mode, and `batch` for Message Batches.
        """
        return None

    @classmethod
    def self_hosted(cls, model: str) -> bool:
        """Whether it is on the user's own server, so that a model with no price need not count against the budget."""
        return "claude" not in model and any(is_private(os.environ.get(name, "")) for name in cls.endpoint_variables)

    @classmethod
    def context_window(cls, model: str) -> int | None:
        """In tokens, for the request and the reply together. None when it is unknown."""
        return None

    @classmethod
    def seconds_per_token(cls, model: str) -> float | None:
        """For a `local` model's forecast: what a token of a full batch takes here. None until that is measured."""
        return None

    @classmethod
    def capabilities(cls, model: str) -> Capabilities | None:
        """What the model accepts, or None when it is unknown. A program's overridden requests are adapted to it."""
        return None

    @classmethod
    def rejection(cls, api: ApiSettings) -> str | None:
        """Why it would refuse these settings, and the fix. `check` and every run ask before anything is spent."""
        return None

    @classmethod
    def tool_rejection(cls, kind: str) -> str | None:
        """Why it would refuse one of Anthropic's own tools, whose `type` is such as `web_search_20250305`."""
        return None

    @classmethod
    def schema_rejection(cls, schema: Json, model: str) -> str | None:
        """What it would refuse in a schema that it is to enforce, and the fix. It follows "does not accept"."""
        return None


def text_reply(text: str, input_tokens: int, output_tokens: int, stop_reason: str = "end_turn") -> Json:
    """A message of one text, for `Provider.send` to return. The `stop_reason` of a cut-off reply is `max_tokens`."""
    usage = {"input_tokens": input_tokens, "output_tokens": output_tokens}
    return {"content": [{"type": "text", "text": text}], "stop_reason": stop_reason, "usage": usage}


def read_message(raw: bytes) -> Json:
    """The message in a reply's body. A malformed one is a failed try, and never an answer."""
    try:
        message: Any = json.loads(raw)
        if b"\\ud" in raw or b"\\uD" in raw:
            message = json.loads(to_json(message))
        if _is_whole(message):
            return message
    except (ValueError, LookupError, TypeError):
        raise TryAgain("the reply is not a Messages API message", billed=True) from None
    raise TryAgain("the reply is incomplete", billed=True)


def _is_whole(message: Json) -> bool:
    """Whether it has all that later code relies on. Raises `LookupError` or `TypeError` when it is no message."""
    usage = message["usage"]
    return (
        isinstance(message["stop_reason"], str)
        and isinstance(message.get("model", ""), str)
        and isinstance(message["content"], list)
        and all(b["type"] != "text" or isinstance(b["text"], str) for b in cast("list[Any]", message["content"]))
        and all(isinstance(usage[name], int) and usage[name] >= 0 for name in ("input_tokens", "output_tokens"))
    )
