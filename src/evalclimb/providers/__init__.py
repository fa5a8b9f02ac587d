"""The providers of models, by the prefix of a model's id. An id with no prefix goes to the Claude API."""

import re
from functools import lru_cache
from importlib.metadata import entry_points
from pkgutil import resolve_name

from evalclimb.core.errors import BadInput
from evalclimb.core.privacy import SHORTEST_KEY, values_of
from evalclimb.providers.provider import Provider

BUILT_IN = {
    "anthropic": "evalclimb.providers.claude.provider:Claude",
    "local": "evalclimb.providers.local.model:Local",
    "bedrock": "evalclimb.providers.clouds.bedrock:Bedrock",
    "vertex": "evalclimb.providers.clouds.vertex:Vertex",
    "foundry": "evalclimb.providers.clouds.foundry:Foundry",
    "openai": "evalclimb.providers.openai.provider:OpenAI",
}
"""Each is imported when a model first needs it."""
SWAPPED_KEYS = {
    "openai": ("OPENAI_API_KEY",),
    "azure": ("AZURE_OPENAI_API_KEY",),
    "bedrock": ("AWS_BEARER_TOKEN_BEDROCK", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    "vertex": ("CLOUDSDK_AUTH_ACCESS_TOKEN",),
    "foundry": ("ANTHROPIC_FOUNDRY_API_KEY",),
}
"""By provider, the credentials that a program may need for itself. The proxy puts stand-ins in their place."""
ENTRY_POINTS = "evalclimb.providers"
_DEFAULT = "anthropic"
_RESERVED = (_DEFAULT, "local")
"""Under any other prefix, the user's own provider takes the place of a built-in one."""
_PREFIX = re.compile(r"([a-z][a-z0-9_-]*):")
_NO_PREFIX = re.compile(r"arn:|claude-|[^:]*:(\d|latest$)")
"""Ids whose colon ends no prefix, as a gateway may serve them: an Amazon resource name, or a name with a version."""

_loaded: dict[str, type[Provider]] = {}


def register_provider(prefix: str, provider: type[Provider]) -> None:
    """Let this process use a provider of your own, for model ids such as `prefix:name`."""
    if not _PREFIX.fullmatch(f"{prefix}:") or prefix in _RESERVED:
        taken = ", ".join(_RESERVED)
        raise BadInput(f"`{prefix}` cannot be a provider's prefix. Use a lower-case word other than {taken}.")
    _loaded[prefix] = _checked(prefix, provider)
    provider_of.cache_clear()


@lru_cache(maxsize=1024)
def provider_of(model: str) -> tuple[type[Provider], str]:
    """A model's provider, and its name there. An id with an unknown prefix goes whole to the Claude API."""
    if (found := _PREFIX.match(model)) and (provider := _load(found[1])):
        return provider, model[found.end() :]
    return _built_in(_DEFAULT), model


def has_prefix(model: str) -> bool:
    """Whether the id names a provider. Only an id that does not can use the rest of the Claude API, such as batches."""
    return provider_of(model)[1] != model


def unknown_provider(model: str) -> str | None:
    """The refusal of an id that seems to name a provider, and names none."""
    if not (found := _PREFIX.match(model)) or has_prefix(model) or _NO_PREFIX.match(model):
        return None
    prefixes = sorted({*BUILT_IN, *_loaded, *entry_points(group=ENTRY_POINTS).names})
    known = ", ".join(f"`{prefix}:`" for prefix in prefixes)
    return (
        f"The model {model} names the provider `{found[0]}`, which is unknown. The providers are {known}. If "
        f"ANTHROPIC_BASE_URL serves this id as it is, write `{_DEFAULT}:{model}`."
    )


def is_local(model: str) -> bool:
    """Whether the model runs on this machine, at no cost."""
    return provider_of(model)[0].local


def identity(model: str) -> str | None:
    """A fingerprint of what, beside its id, decides which model answers. For "", of the endpoint that programs call."""
    provider, name = provider_of(model)
    return provider.identity(name)


def secret_names() -> set[str]:
    """The environment variables with the credentials of Claude and of each provider that is registered or in use."""
    return {name for provider in (_built_in(_DEFAULT), *_loaded.values()) for name in provider.secrets}


def secret_values(shortest: int = SHORTEST_KEY) -> list[str]:
    """The credentials themselves, which must not be stored or shown."""
    return values_of(secret_names().union(*SWAPPED_KEYS.values()), shortest)


def _load(prefix: str) -> type[Provider] | None:
    if prefix in _RESERVED:
        return _built_in(prefix)
    for entry in () if prefix in _loaded else entry_points(group=ENTRY_POINTS, name=prefix):
        try:
            provider = entry.load()
        except Exception as error:
            cause = f"The provider `{prefix}:` does not load ({type(error).__name__}: {error})."
            raise BadInput(f"{cause} Correct or reinstall {entry.module}.") from None
        _loaded[prefix] = _checked(prefix, provider)
    if prefix not in _loaded and (found := re.fullmatch(r"openai-(.+)", prefix)):
        _loaded[prefix] = resolve_name("evalclimb.providers.openai.provider:further_endpoint")(found[1])
    return _built_in(prefix) if prefix in BUILT_IN else _loaded.get(prefix)


def _built_in(prefix: str) -> type[Provider]:
    return _loaded.get(prefix) or _loaded.setdefault(prefix, resolve_name(BUILT_IN[prefix]))


def _checked(prefix: str, provider: object) -> type[Provider]:
    if not (isinstance(provider, type) and issubclass(provider, Provider)) or provider.__abstractmethods__:
        raise BadInput(f"The provider `{prefix}:` must be a class that inherits from `Provider` and defines `send`.")
    if isinstance(provider.secrets, str) or isinstance(provider.endpoint_variables, str):
        raise BadInput(f'`secrets` and `endpoint_variables` of `{prefix}:` must be tuples, such as `("MY_KEY",)`.')
    return provider
