"""The `app` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from evalclimb.core.settings.base import CommandLine, FileSection, OneOrMany, RoleSection, Section
from evalclimb.core.settings.claude_code import ClaudeCodeSettings
from evalclimb.core.settings.service import HttpSettings
from evalclimb.core.settings.version import Version

Effort = Literal["low", "medium", "high", "xhigh", "max"]


class ApiSettings(Section):
    """The parts of a request that a climb may change."""

    model: str | None = None
    """A Claude model's id, or a provider's prefix and a model, as in `local:HuggingFaceTB/SmolLM2-360M-Instruct`."""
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


class Recording(FileSection):
    """A file of outputs that the app gave earlier, and which of its columns are which."""

    id: str | None = None
    input: str | None = None
    output: str | None = None


_PROMPTING = ("system_prompt", "user_prompt", "instructions", "skills", "tools", "max_turns", "output_schema")
_KEYS = {
    "model": {*ApiSettings.model_fields, *_PROMPTING, "end_state", "interpreter", "env", "version"},
    "python": {"python", "end_state", "interpreter", "warm", "override", "direct", "env", "ignore", "version"},
    "command": {"command", "override", "direct", "env", "ignore", "version"},
    "http": {"http", "version"},
    "claude_code": {"claude_code", "override", "env", "ignore", "version"},
    "recorded": {"recorded"},
    "function": {"function", "override", "ignore", "version"},
}


class AppSettings(ApiSettings, RoleSection):
    method, in_yaml = "answer", '`python: "file.py:name"`'

    python: str | None = None
    """`file.py:function` or `package.module:function`."""
    command: CommandLine | None = None
    http: HttpSettings | None = None
    claude_code: ClaudeCodeSettings | None = None
    recorded: Recording | None = None

    system_prompt: str | None = None
    """A file, like `user_prompt`. Both may hold `{{name}}` placeholders."""
    user_prompt: str | None = None
    instructions: Annotated[list[str], OneOrMany] = []
    """Files, folders or globs, added to the system prompt."""
    skills: Annotated[list[str], OneOrMany] = []
    """Files, folders or globs. The model sees each skill's name and description, and may load the rest."""
    tools: str | None = None
    """A JSON or YAML file."""
    max_turns: PositiveInt = 20
    """The most model calls for one user turn."""
    output_schema: dict[str, Any] | None = None

    override: ApiSettings = ApiSettings()
    """For an app that is the user's code: applied to every call that they make for a model's reply."""
    direct: Annotated[list[Literal["openai", "azure", "bedrock", "vertex", "foundry", "other"]], OneOrMany] | None = (
        None
    )
    """The providers that the user's code calls with its real credentials, and not through the proxy.

    An empty list is the user's word that there are none. Unset, it is left to what the code is seen to connect to.
    """
    interpreter: str | None = None
    """The Python for the app or its tools. By default the project's `.venv`, the active one, or evalclimb's."""
    warm: bool = True
    """Whether one process may run trial after trial."""
    end_state: str | None = Field(default=None, exclude_if=lambda value: value is None)
    """A function that is called in the app's process when a conversation has ended. Graders get its value."""
    env: dict[str, str] = {}
    """Added to the app's environment."""
    ignore: Annotated[list[str], OneOrMany] = []
    """Patterns, as in `.gitignore`, for files in the eval's folder that are no part of the app."""
    version: Version = None
    """The user's word that nothing outside the app's files has changed. With it, later runs reuse trials."""

    @model_validator(mode="before")
    @classmethod
    def _no_bare_text(cls, data: Any) -> Any:
        if isinstance(data, str):
            raise ValueError('should be a section, such as `{model: ...}` or `{python: "file.py:name"}`.')
        return data

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = self._kinds()
        if len(given) != 1:
            found = f"It has {' and '.join(given)}." if given else "It has none."
            if "model" in given and {"python", "command", "function"} & {*given}:
                found += " To choose the model that your code calls, write `override: {model: ...}`."
            if given == ["model", "claude_code"]:
                found += " Write `claude_code: {model: ...}`."
            raise ValueError(f"needs exactly one of model, python, command, http, claude_code and recorded. {found}")
        for name, field in type(self).model_fields.items():
            if name not in _KEYS[self.kind] and getattr(self, name) != field.default:
                movable = name in ApiSettings.model_fields and "override" in _KEYS[self.kind]
                fix = "Move it under `override`." if movable else "Remove it."
                if self.claude_code and name in ClaudeCodeSettings.model_fields:
                    fix = "Move it under `claude_code`."
                raise ValueError(f"`{name}` has no effect on a `{self.kind}` app. {fix}")
        return self

    def _kinds(self) -> list[str]:
        return [kind for kind in _KEYS if getattr(self, kind) not in (None, "")]

    @property
    def kind(self) -> str:
        return self._kinds()[0]

    @property
    def api(self) -> ApiSettings:
        if self.claude_code:
            return self.override.model_copy(update={"model": self.override.model or self.claude_code.model})
        if not self.model:
            return self.override
        return ApiSettings(**{name: getattr(self, name) for name in ApiSettings.model_fields})
