"""What a program's request to a provider other than the Claude API asks for, read from its path and body."""

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

from evalclimb.apps.isolation.proxy.dialects.chat import Chat
from evalclimb.apps.isolation.proxy.dialects.converse import Converse
from evalclimb.apps.isolation.proxy.dialects.dialect import Dialect
from evalclimb.apps.isolation.proxy.dialects.messages import Messages
from evalclimb.apps.isolation.proxy.dialects.responses import Responses
from evalclimb.core.records import Json

_ROUTES: tuple[tuple[str, str, type[Dialect]], ...] = (
    ("openai", r"/deployments/(?P<model>[^/]+)/chat/completions", Chat),
    ("openai", r"/deployments/(?P<model>[^/]+)/(embeddings|completions)", Dialect),
    ("openai", r"/chat/completions", Chat),
    ("openai", r"/responses", Responses),
    ("openai", r"/(embeddings|completions)", Dialect),
    ("bedrock", r"/model/(?P<model>.+)/converse(?P<stream>-stream)?", Converse),
    ("bedrock", r"/model/(?P<model>.+)/invoke(?P<stream>-with-response-stream)?", Messages),
    (
        "vertex",
        r"/publishers/anthropic/models/(?!count-tokens)(?P<model>[^/:]+):(rawPredict|streamRawPredict)",
        Messages,
    ),
    ("foundry", r"/v1/messages", Messages),
    ("anthropic", r"/messages", Messages),
)
_FREE = re.compile(r"count[-_]tokens|/input_tokens$|/cancel$|/(files|uploads|moderations|conversations)(/|$)")
_UNBOUNDED = re.compile(r"/(batches|fine_tuning/jobs|videos|async-invoke|batchPredictionJobs|evals/[^/]+/runs)/?$")
IMAGE_USD, _OTHER_USD = 0.25, 0.02
"""What an image, and any other request that reports no tokens, counts as against the budget."""


@dataclass(frozen=True)
class Target:
    """A request for a model's reply, whose tokens can be priced."""

    dialect: type[Dialect]
    model: str
    streamed: bool
    around_model: tuple[str, str] | None
    """The path before and after the model's name, or None when the body has the name."""

    def path_for(self, model: str) -> str | None:
        return self.around_model and quote(model, safe="@:").join(self.around_model)


def target_of(provider: str, method: str, path: str, own: Json | None) -> Target | None:
    for name, pattern, dialect in _ROUTES:
        if name == provider and method == "POST" and own and (found := re.search(f"{pattern}/?$", path)):
            parts = found.groupdict()
            if provider == "bedrock" and dialect is Messages and not {"anthropic_version", "messages"} <= own.keys():
                dialect = Dialect  # InvokeModel takes each maker's own format.
            around = (path[: found.start("model")], path[found.end("model") :]) if "model" in parts else None
            model = unquote(parts["model"]) if around else str(own.get("model", ""))
            return Target(dialect, model, bool(parts.get("stream") or own.get("stream")), around)
    return None


def assumed_usd(method: str, path: str, own: Json) -> float:
    """What a request that reports no tokens counts as against the budget."""
    if method != "POST" or _FREE.search(path):
        return 0.0
    count = own.get("n")
    return IMAGE_USD * (max(count, 1) if isinstance(count, int) else 1) if "/images/" in path else _OTHER_USD


def is_unbounded(method: str, path: str) -> bool:
    """Whether one such request can start work that costs any amount."""
    return method == "POST" and bool(_UNBOUNDED.search(path))
