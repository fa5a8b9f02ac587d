"""The `grader` section: what the settings of all graders share. Each type's own settings are beside its code."""

import os
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field, PlainValidator, PositiveInt, SerializeAsAny, SerializerFunctionWrapHandler, model_serializer

from evalclimb.core.default_models import JUDGES
from evalclimb.core.settings.app import Effort
from evalclimb.core.settings.base import OneOrMany, Section
from evalclimb.core.settings.metrics import MetricName, Weight
from evalclimb.core.settings.version import Version

Texts = Annotated[list[Annotated[str, Field(min_length=1)]], OneOrMany]
"""A list of texts, of which a single one may be written without the brackets."""


class BaseGraderSettings(Section):
    """The settings of one grader. They are part of its fingerprint, except for fields that are excluded from a dump."""

    name: MetricName | None = Field(default=None, exclude_if=lambda value: value is None)
    """The name of its metric. With any name in a list, the score is the weighted mean."""
    weight: Weight | None = Field(default=None, exclude_if=lambda value: value is None)
    """By default 1."""

    if TYPE_CHECKING:  # Each subclass declares it, which fixes its place among the keys that triage is shown.
        type: Any = None

    in_process: ClassVar[bool] = False
    """Whether the grader is the user's code and runs in our process, with no sandbox."""
    reads_tool_calls: ClassVar[bool] = False
    """Whether the grader is useless without the app's tool calls."""

    @property
    def default_name(self) -> str:
        """The name of its metric, where only others in its list have a `name`."""
        return self.type

    @property
    def metric_weights(self) -> Mapping[str, float]:
        return {}

    def file_names(self, folder: Path) -> list[str]:
        """The grader's own files and folders, relative to the eval's folder. Apps and proposers cannot read them."""
        return []

    def own_paths(self, folder: Path) -> list[Path]:
        return list(dict.fromkeys(Path(os.path.normpath(folder / name)) for name in self.file_names(folder)))

    @model_serializer(mode="wrap")
    def _always_with_type(self, dump: SerializerFunctionWrapHandler) -> Any:
        """`type` has a default for use from Python, but a dump without defaults cannot be read without it."""
        data = dump(self) | {"type": self.type}
        return {name: data.pop(name) for name in type(self).model_fields if name in data} | data


class ManyMetrics(BaseGraderSettings):
    """The settings of a grader that may give several metrics of its own."""

    weights: dict[str, Weight] = Field(default={}, exclude_if=lambda value: not value)
    """With any, the grader's score is the weighted mean of its metrics. The others have the weight 1."""

    @property
    def metric_weights(self) -> Mapping[str, float]:
        return self.weights


class ProgramSettings(ManyMetrics):
    """The settings of a grader that is the user's own code."""

    version: Version = Field(default=None, exclude=True)
    """The user's word that nothing else that the code relies on has changed. With it, later runs reuse grades."""


class JudgeSettings(BaseGraderSettings):
    """The settings of a grader that asks a model."""

    model: str = JUDGES[0]
    effort: Effort | None = None
    max_tokens: PositiveInt = 8000
    context: str | None = None
    """What the judge should know about the app, such as a policy that answers must follow."""


def _read(given: Any) -> Any:
    # The types plug in from a higher layer, so they are looked up by name when a section is first read.
    return resolve_name("evalclimb.graders.registry:read_graders")(given)


GraderSettings = SerializeAsAny[Annotated[BaseGraderSettings | list[BaseGraderSettings], PlainValidator(_read)]]
"""One grader, or a list. A list with names scores their weighted mean, and one without scores the lowest."""


def each_grader(settings: GraderSettings) -> list[BaseGraderSettings]:
    return settings if isinstance(settings, list) else [settings]
