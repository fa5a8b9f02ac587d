"""What a model accepts, asked of its provider, so that a bad setting is caught before anything is spent."""

from evalclimb.core.records import Json
from evalclimb.core.settings.app import ApiSettings, Effort
from evalclimb.providers import provider_of, unknown_provider
from evalclimb.providers.provider import EFFORTS, Capabilities

_CHARACTERS_PER_TOKEN = 3.5
_OWN_SETTING = {
    "model": "Use the setting `model`.",
    "max_tokens": "Use the setting `max_tokens`.",
    "effort": "Use the setting `effort`.",
    "system": "Use the setting `system_prompt`.",
    "messages": "They come from the cases.",
    "stream": "Remove it: a trial is graded on the whole reply.",
}


def capabilities(model: str | None) -> Capabilities | None:
    """What the model accepts, or None when its provider does not know."""
    provider, name = provider_of(model or "")
    return provider.capabilities(name)


def efforts(model: str | None) -> tuple[Effort, ...]:
    """The efforts that are worth trying on the model, lowest first."""
    known = capabilities(model)
    return known.efforts if known else EFFORTS if provider_of(model or "")[0].takes_effort else ()


def rejection(api: ApiSettings) -> str | None:
    """Why these settings would be refused, and the fix. Unknown models get the benefit of the doubt."""
    for name, fix in _OWN_SETTING.items():
        if name in api.params:
            return f"`params` cannot hold `{name}`. {fix}"
    provider, name = provider_of(api.model or "")
    return unknown_provider(api.model or "") or provider.rejection(api.model_copy(update={"model": name or None}))


def schema_rejection(schema: Json, model: str) -> str | None:
    """What the model's provider would refuse in a schema that it is to enforce, where, and the fix."""
    provider, name = provider_of(model)
    return provider.schema_rejection(schema, name)


def tool_rejection(kind: str, model: str) -> str | None:
    """Why the model's provider would refuse one of Anthropic's own tools."""
    return provider_of(model)[0].tool_rejection(kind)


def overflow(model: str, characters: int, reply_tokens: int = 0) -> str | None:
    """By how much a text of this length is too long for the model, as a phrase. None when it may fit."""
    provider, name = provider_of(model)
    tokens, reply_tokens = round(characters / _CHARACTERS_PER_TOKEN), 0 if provider.local else reply_tokens
    if tokens + reply_tokens <= provider.smallest_window:
        return None
    window = provider.context_window(name)
    if window is None or tokens + reply_tokens <= window:
        return None
    return f"about {tokens:,} tokens, and {model} has room for {max(window - reply_tokens, 0):,}"
