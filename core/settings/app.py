"""The `app` section."""

from typing import Any, Literal, Self

from pydantic import PositiveInt, model_validator

from .base import Command, Section

Effort = Literal["low", "medium", "high", "xhigh", "max"]


class ApiSettings(Section):
    """The parts of a request that a climb may change."""

    model: str | None = None
    """A Claude model's id, or `local:` and a Hugging Face id or a folder."""
    effort: Effort | None = None
    thinking: Literal["adaptive", "disabled", "between_tools"] | PositiveInt | None = None
    """A number is a token budget."""
    max_tokens: PositiveInt | None = None
    cache: bool | Literal["5m", "1h"] | None = None
    params: dict[str, Any] = {}
    """Any other parameter of the Messages API."""

    @property
    def setup(self) -> str:
        return ", ".join(filter(None, [self.model, self.effort and f"{self.effort} effort"]))


class AppSettings(ApiSettings):
    python: str | None = None
    command: Command | None = None
    recorded: str | None = None

    system_prompt: str | None = None
    user_prompt: str | None = None
    output_schema: dict[str, Any] | None = None

    override: ApiSettings = ApiSettings()
    """For `python` and `command` apps: applied to every call that they make to Claude."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = [kind for kind in ("model", "python", "command", "recorded") if getattr(self, kind)]
        if len(given) != 1:
            found = f"It has {' and '.join(given)}." if given else "It has none."
            raise ValueError(f"needs exactly one of model, python, command and recorded. {found}")
        return self

    @property
    def api(self) -> ApiSettings:
        if not self.model:
            return self.override
        return ApiSettings(**{name: getattr(self, name) for name in ApiSettings.model_fields})
