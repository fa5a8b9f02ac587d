"""Where the Claude API is, and the credentials for it.

The anthropic SDK knows every way to sign in, but importing it takes as long as all the rest of a quick run. So it is
asked only when the environment holds more than a plain key. A test holds the two ways equal.
"""

import os
from collections.abc import Generator
from contextlib import contextmanager
from typing import NamedTuple

import httpx2

from evalclimb.core.errors import BadInput

_JSON = "application/json"
_HEADERS = {"accept": _JSON, "content-type": _JSON, "user-agent": "evalclimb", "anthropic-version": "2026-10-21"}


class Access(NamedTuple):
    url: httpx2.URL
    headers: dict[str, str]
    """With names in lower case."""
    auth: httpx2.Auth | None = None
    """Adds a token that expires, as a profile or a federated identity gives."""


def find_access(http: httpx2.AsyncClient) -> Access:
    """Raises `BadInput` when the variables are wrong, or give no credentials."""
    name = "ANTHROPIC_API_KEY" if os.environ.get("ANTHROPIC_API_KEY") else "ANTHROPIC_AUTH_TOKEN"
    if not ((key := os.environ.get(name, "")).isascii() and key.isprintable()):
        raise BadInput(f"{name} has a line break or another stray character. Set it again.")
    try:
        plain = key and "ANTHROPIC_CUSTOM_HEADERS" not in os.environ
        access = with_key(key) if plain else from_sdk(http)
    except httpx2.InvalidURL as error:
        raise _cannot_start(error) from None
    if access.url.scheme not in ("http", "https") or not access.url.host:
        raise BadInput("ANTHROPIC_BASE_URL is not an address. It must start with https:// or http://.")
    if not (key or access.auth):
        raise BadInput(
            "There is no Claude key. Set ANTHROPIC_API_KEY, or give each role a model of another provider: "
            "`bedrock:ID`, `vertex:ID`, `foundry:ID`, `openai:ID` or `local:ID`."
        )
    return access


def with_key(key: str) -> Access:
    url = os.environ.get("ANTHROPIC_BASE_URL", "https://api.anthropic.com")
    return Access(httpx2.URL(url), _HEADERS | {"authorization": f"Bearer {key}"})


def from_sdk(http: httpx2.AsyncClient) -> Access:
    import anthropic

    try:
        sdk = anthropic.AsyncAnthropic(open_telemetry=False, http_client=http)
    except anthropic.AnthropicError as error:
        raise _cannot_start(error) from None
    headers = {name.lower(): value for name, value in sdk.default_headers.items() if isinstance(value, str)}
    return Access(sdk.base_url, headers, sdk.custom_auth)


@contextmanager
def renewing_token() -> Generator[None]:
    """Around a request whose `auth` may fail to get a token."""
    from anthropic import AnthropicError

    try:
        yield
    except AnthropicError as error:
        raise BadInput(f"The Anthropic credentials do not work: {error}. Set ANTHROPIC_API_KEY.") from None


def _cannot_start(error: Exception) -> BadInput:
    return BadInput(f"The Anthropic client cannot start: {error}. Check the ANTHROPIC_* variables.")
