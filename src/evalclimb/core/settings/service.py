"""The `app.http` section."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue, field_serializer, model_validator

from evalclimb.core.settings.base import Section

CREDENTIAL = re.compile("key|token|secret|passw|auth|credential|cookie|signature", re.IGNORECASE)
"""Matches the name of a header or a variable that holds a credential."""
_HeaderValue = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) in (int, float) else value)]


class HttpSettings(Section):
    """A running service, and how to ask it for one answer. It may be written as its URL alone."""

    url: str
    """It may hold `$VARIABLE`, and in its path and query `{{name}}` placeholders."""
    method: Literal["GET", "POST", "PUT", "PATCH"] | None = None
    """By default POST, or GET when only the URL has the input."""
    headers: dict[str, _HeaderValue] = Field(default={}, repr=False)
    """Each value may hold `$VARIABLE`."""
    body: JsonValue = None
    """JSON whose texts may hold `{{name}}` placeholders. By default `{"input": "{{input}}"}`."""
    output: str | None = None
    """Where the answer is in the reply's JSON, such as `choices.0.text`. By default the whole reply."""
    session: str | None = Field(default=None, exclude_if=lambda value: value is None)
    """Where the reply's JSON has the id of a conversation's session, if the service makes that id."""

    @model_validator(mode="before")
    @classmethod
    def _bare_url(cls, data: Any) -> Any:
        return {"url": data} if isinstance(data, str) else data

    @field_serializer("headers")
    def _without_credentials(self, headers: dict[str, str]) -> dict[str, str]:
        """Dumps are fingerprinted and shown, so a key that was written out stays out of them."""
        return {name: "[key]" if CREDENTIAL.search(name) and "$" not in x else x for name, x in headers.items()}
