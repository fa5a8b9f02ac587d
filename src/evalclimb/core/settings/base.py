"""What every section of the settings shares."""

from difflib import get_close_matches
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self, cast

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_serializer,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from evalclimb.core.functions import identity, name_of

Share = Annotated[float, Field(gt=0, lt=1)]
CommandLine = Annotated[list[str], Field(min_length=1)]
OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
"""Lets a list of one text be written without the brackets."""


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in cast("dict[object, object]", data) if isinstance(data, dict) else ():
            if key not in known:
                near = get_close_matches(str(key).lower(), known, n=1)
                hint = f"Did you mean `{near[0]}`?" if near else f"The keys here are: {', '.join(known)}."
                raise ValueError(f"unknown key `{key}`. {hint}")
        return cast("Any", data)


class FileSection(Section):
    """A section that may be written as its path alone."""

    path: str

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, data: Any) -> Any:
        return {"path": data} if isinstance(data, str) else data


class RoleSection(Section):
    """The section of a role that the user's own function or object may play. That alone stands for the section."""

    method: ClassVar[str]
    """The method of the role's protocol."""
    in_yaml: ClassVar[str]
    """How `eval.yaml` names the user's code for this role."""

    function: Any = Field(default=None, exclude_if=lambda value: value is None)
    """From Python only: a function, or an object with the role's protocol. It runs in our process."""

    @model_validator(mode="before")
    @classmethod
    def _bare_function(cls, data: Any) -> Any:
        return {"function": data} if callable(data) or hasattr(data, cls.method) else data

    @field_validator("function")
    @classmethod
    def _callable(cls, given: Any) -> Any:
        if isinstance(given, type) and hasattr(given, cls.method):
            raise ValueError(f"is the class `{given.__name__}`. Pass an object of it, as in `{given.__name__}()`.")
        if not (given is None or callable(given) or hasattr(given, cls.method)):
            raise ValueError(f"takes a Python function, or an object with `{cls.method}`. Otherwise use {cls.in_yaml}.")
        return given

    @field_serializer("function")
    def _as_text(self, given: Any) -> str | None:
        """A run is resumed only under the same dump, so this changes with the code."""
        return None if given is None else f"{name_of(given)} {identity(given)}"

    @cached_property
    def function_id(self) -> str:
        """The fingerprint of `function`, as it was when this was first read."""
        return identity(self.function)

    def for_new_run(self) -> Self:
        """A copy whose `function_id` is taken anew, since a notebook may have redefined the code in between."""
        return self.model_construct(self.model_fields_set, **{x: getattr(self, x) for x in type(self).model_fields})


def explain(error: ValidationError) -> str:
    """Each wrong setting in a sentence. Pydantic reports a union once per member, so those are joined."""
    problems: dict[str, list[str]] = {}
    for detail in error.errors():
        place = ".".join(str(part) for part in detail["loc"] if not _names_a_type(str(part)))
        problems.setdefault(place, []).append(_sentence(detail))
    said = ((place, ", or ".join(dict.fromkeys(texts)).rstrip(".")) for place, texts in problems.items())
    return " ".join(f"`{place}`: {text}" + "." * (text[-1] != "?") if place else text for place, text in said)


def _names_a_type(part: str) -> bool:
    return "[" in part or part in ("str", "bool", "int", "float") or part.startswith("constrained-")


def _sentence(detail: ErrorDetails) -> str:
    if detail["type"] == "missing":
        return "this setting is required"
    if detail["type"] == "model_type":
        return "should be a section of `key: value` lines"
    return detail["msg"].removeprefix("Value error, ").replace("Input should", "should")
