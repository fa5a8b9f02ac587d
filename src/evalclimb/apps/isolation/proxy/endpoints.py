"""The providers other than the Claude API that a program may call, and the variables that send those calls here."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from urllib.parse import urlsplit

from evalclimb.apps.isolation.proxy.project import Project
from evalclimb.apps.isolation.sandbox import supervised
from evalclimb.core.privacy import SHORTEST_KEY
from evalclimb.providers import SWAPPED_KEYS, secret_names

_STAND_IN = "sk-evalclimb-"
_OPENAI = "https://api.openai.com/v1"
_OPENAIS_KEY = re.compile("^sk-(proj|svcacct)-|T3BlbkFJ")
ADDRESSES = re.compile(
    r"(ANTHROPIC|OPENAI)_.*(BASE|BASE_URL)|AZURE_OPENAI_ENDPOINT|AWS_ENDPOINT_URL.*|(?i:HTTPS_PROXY)"
)
_BEDROCK = "https://bedrock-runtime.{region}.amazonaws.com"
_VERTEX = "https://{region}-aiplatform.googleapis.com/v1"
_REGION = re.compile(r"/locations/([a-z0-9-]+)/|Credential=[^/]+/\d+/([a-z0-9-]+)/")
PLAIN_ADDRESS = re.compile(r"https?://[^@?#\s\[\]/]+(/[^?#\s]*)?|https?://\[[\da-fA-F:]+\](:\d+)?(/[^?#\s]*)?")


@dataclass(frozen=True)
class Endpoint:
    """Where the calls go that one variable sends to the proxy."""

    name: str
    """Its name in `app.direct`."""
    origin: str
    """The scheme and host. A cloud's own has `{region}` in it."""
    key: str = field(repr=False)
    """What replaces the stand-in. It is empty for a program that brings its own credentials."""
    env: Mapping[str, str] = field(repr=False)
    """The program's variables as they would be outside evalclimb."""

    @property
    def provider(self) -> str:
        """The prefix under which its models are priced. `other` is a Claude API at an address in `.env`."""
        return {"azure": "openai", "other": "anthropic"}.get(self.name, self.name)

    def region_for(self, path: str, authorization: str) -> str:
        """The region that the program chose: Vertex has it in the path, and Bedrock in the signature if any."""
        found = _REGION.search(authorization) or _REGION.search(path)
        return found[1] or found[2] if found else self.env.get("AWS_REGION") or self.env.get("AWS_DEFAULT_REGION", "")

    def origin_in(self, region: str) -> str:
        if self.provider == "vertex" and "{region}" in self.origin and "-" not in region:
            return f"https://aiplatform.{'' if region == 'global' else f'{region}.rep.'}googleapis.com"
        return self.origin.replace("{region}", region)


def redirect(
    project: Project, env: Mapping[str, str], base: str, token: str
) -> tuple[dict[str, Endpoint], dict[str, str]]:
    """The endpoints by their names in the proxy's address, and the variables that replace those of a program."""
    whole = {name: min(values) for name, values in project.dotenv.items() if values} | dict(env)
    endpoints, variables = dict[str, Endpoint](), dict[str, str]()
    for provider, addresses in addresses_of(project, whole).items():
        agreed = all(len(project.values(name, env)) <= 1 for name in addresses)
        plain = all(map(PLAIN_ADDRESS.fullmatch, addresses.values()))
        if not (addresses and agreed and plain) or provider in project.direct:
            continue
        key = env.get(SWAPPED_KEYS[provider][0], "").strip()
        for name, address in addresses.items():
            origin, path = split_address(address)
            endpoints[name.lower()] = Endpoint(provider, origin, key, whole)
            variables[name] = f"{base}/{name.lower()}{path}"
        if provider not in project.needs_keys:
            # AWS's own keys may be there for any of its services, which only a supervisor would see called.
            own = SWAPPED_KEYS[provider] if supervised() else SWAPPED_KEYS[provider][:1]
            variables |= (swapped := _stand_ins(env, own, stand_in(token, provider)))
            project.stand_ins.update([provider] if swapped else [])
    if "ANTHROPIC_FOUNDRY_BASE_URL" in variables:
        variables["ANTHROPIC_FOUNDRY_RESOURCE"] = ""  # The SDK refuses to have both.
    return endpoints, variables


def split_address(address: str) -> tuple[str, str]:
    """Its origin and its path."""
    scheme, host, path, *_ = urlsplit(address)
    return f"{scheme}://{host}", path


def stand_in(token: str, provider: str) -> str:
    return f"{_STAND_IN}{token}-{provider}"


def outside_ports(project: Project, env: Mapping[str, str]) -> list[int]:
    """The ports at which a program may reach a model or use a key: that of HTTPS, and those in the providers' URLs."""
    ports = {443}
    for name in filter(ADDRESSES.fullmatch, {*env, *project.dotenv}):
        for address in filter(None, (env.get(name), *project.dotenv.get(name, ()))):
            with suppress(ValueError):
                ports.add((parts := urlsplit(address)).port or (80 if parts.scheme == "http" else 443))
    return sorted(ports)


def real_keys(project: Project, env: Mapping[str, str]) -> list[str]:
    """The providers' keys that a program can find in its variables or in a `.env` file, and may repeat."""
    names = secret_names().union(*SWAPPED_KEYS.values())
    keys = {key.strip() for name in names for key in (env.get(name, ""), *project.dotenv.get(name, ()))}
    return [key for key in keys if len(key) >= SHORTEST_KEY]


def _stand_ins(env: Mapping[str, str], names: Sequence[str], stand_in: str) -> dict[str, str]:
    """A stand-in for each of these variables that is set, and for any other that holds the same key."""
    keys = {key for name in names if len(key := env.get(name, "").strip()) >= SHORTEST_KEY}
    return {name: stand_in for name, value in env.items() if value and (name in names or value.strip() in keys)}


def addresses_of(project: Project, env: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """By provider, each variable that can be pointed at the proxy without harm, and where its calls would have gone."""

    def own(name: str, default: str | None = None) -> dict[str, str]:
        return {name: address} if (address := env.get(name) or default) else {}

    # Code that has another maker's key knows that maker's address, and the key must not be sent to OpenAI.
    on_openai = _OPENAIS_KEY.search(env.get("OPENAI_API_KEY", "")) and "AZURE_OPENAI_ENDPOINT" not in env
    openai = own("OPENAI_BASE_URL", _OPENAI if on_openai else None)
    # A signed call is signed again for the real host, which takes botocore. One with an API key names no region.
    has_region = any(map(env.get, ("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME")))
    bedrock: dict[str, str] = {}
    if has_region if "AWS_BEARER_TOKEN_BEDROCK" in env else can_sign():
        bedrock = own("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", env.get("AWS_ENDPOINT_URL") or _BEDROCK)
        bedrock |= own("ANTHROPIC_BEDROCK_BASE_URL", _BEDROCK)
    resource = "ANTHROPIC_FOUNDRY_RESOURCE" not in project.dotenv and env.get("ANTHROPIC_FOUNDRY_RESOURCE")
    foundry = f"https://{resource}.services.ai.azure.com/anthropic/" if resource else None
    return {
        "openai": openai and openai | own("OPENAI_API_BASE"),
        "azure": own("AZURE_OPENAI_ENDPOINT"),
        "bedrock": bedrock,
        "vertex": own("ANTHROPIC_VERTEX_BASE_URL", _VERTEX),
        "foundry": own("ANTHROPIC_FOUNDRY_BASE_URL", foundry),
    }


@cache
def can_sign() -> bool:
    return find_spec("botocore") is not None
