"""The `simulated_user` section."""

from typing import Any, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from evalclimb.core.default_models import USER
from evalclimb.core.settings.app import ApiSettings, Effort
from evalclimb.core.settings.base import RoleSection
from evalclimb.core.settings.version import Version


class SimulatedUserSettings(RoleSection):
    """Who plays the user in the cases that have a scenario. It may be written as its model alone."""

    method, in_yaml = "speak", "`model: ID`"

    model: str = Field(default=USER, min_length=1)
    effort: Effort | None = None
    max_tokens: PositiveInt | None = None
    instructions: str = ""
    """Text that goes with every scenario, such as how these users write."""
    max_turns: PositiveInt = 20
    """The most messages that the user sends."""
    timeout: PositiveFloat = 120
    """Seconds for one message, not counting waits for the provider's rate limit."""
    version: Version = None
    """For a function: the user's word that nothing outside its code has changed. With it, later runs reuse trials."""

    @model_validator(mode="before")
    @classmethod
    def _bare_model(cls, data: Any) -> Any:
        return {"model": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _one_player(self) -> Self:
        unused = {"version"} if self.function is None else {"model", "effort", "max_tokens", "instructions"}
        if name := min(unused & self.model_fields_set, default=None):
            player = "a model" if self.function is None else "a function"
            raise ValueError(f"`{name}` has no effect when {player} plays the user. Remove it.")
        return self

    @property
    def called_model(self) -> str | None:
        return self.model if self.function is None else None

    @property
    def api(self) -> ApiSettings:
        return ApiSettings(model=self.called_model, effort=self.effort, max_tokens=self.max_tokens)
