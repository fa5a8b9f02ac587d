"""The `hillclimb` section."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from evalclimb.core.default_models import PROPOSER
from evalclimb.core.settings.app import ApiSettings, Effort
from evalclimb.core.settings.base import CommandLine, OneOrMany, RoleSection, Section, Share
from evalclimb.core.settings.claude_code import AgentSettings

Goal = Literal["quality", "cost", "latency"]
PARALLEL = 8


class ProposerSettings(RoleSection):
    method, in_yaml = "propose", "`command`"

    model: str | None = None
    command: CommandLine | None = None
    claude_code: AgentSettings | None = Field(default=None, exclude_if=lambda value: value is None)
    glossary: str | None = None
    """The model, however small, that picks keywords for each label."""
    effort: Effort | None = None
    max_tokens: PositiveInt = 16_000
    timeout: PositiveFloat = 1800

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(map(bool, (self.model, self.command, self.claude_code, self.glossary, self.function is not None))) != 1:
            raise ValueError("needs exactly one of model, command, claude_code and glossary.")
        return self

    @property
    def is_program(self) -> bool:
        """Whether each proposal starts a process."""
        return bool(self.command or self.claude_code)

    @property
    def called_model(self) -> str | None:
        """The model that it calls, where the settings say."""
        return self.claude_code.model if self.claude_code else self.model or self.glossary

    def api(self, model: str | None) -> ApiSettings:
        return ApiSettings(model=model, effort=self.effort, max_tokens=self.max_tokens, cache=False)


class ClimbSettings(Section):
    goal: Goal = "quality"
    metric: str | None = Field(default=None, exclude_if=lambda name: name is None)
    """The metric that stands for quality. By default, the score."""
    hold: Annotated[list[str], OneOrMany] = Field(default=[], exclude_if=lambda names: not names)
    """The metrics that may not fall by more than `margin`."""
    editable: list[str] | None = None
    """Files, folders, globs and the names of API settings. By default, the app's system prompt."""
    models: list[str] = []
    """The models that the app may be moved to, dearest first."""
    rounds: PositiveInt | None = None
    """By default, a number that suits the eval's size."""
    parallel: PositiveInt | None = None
    """The most proposals that are asked for at once."""
    min_gain: Share = 0.05
    margin: Share = 0.05
    proposer: ProposerSettings = ProposerSettings(model=PROPOSER)
    hint: str | None = Field(default=None, exclude_if=lambda hint: not hint)
    """Words for the proposer, such as where to look first."""
    references: list[str] = []
    protected: list[str] = []
    triage: str | None = None
    """The model that sorts failures by cause. By default, the proposer's."""

    @property
    def editable_settings(self) -> list[str]:
        named = [*(self.editable or ()), *(["model"] if self.models else ())]
        return [name for name in ApiSettings.model_fields if name in named]

    @property
    def most_at_once(self) -> int:
        """A program or a function may not be safe to run twice at once, so only a model is by default."""
        return self.parallel or (PARALLEL if self.proposer.model else 1)

    @property
    def triage_model(self) -> str | None:
        return self.triage or self.proposer.model
