"""What the graders of text share: take the answer from the output once, then compare it with each expected one."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Annotated, Any

from pydantic import Field

from evalclimb.core.json_values import as_object, pick
from evalclimb.core.messages.thinking import without_thinking
from evalclimb.core.records import Answer, Case, Grade
from evalclimb.core.settings.grader import BaseGraderSettings
from evalclimb.core.text import as_text, shorten
from evalclimb.graders.answers.declared import after_marker, in_field
from evalclimb.graders.answers.expected import alternatives
from evalclimb.graders.base import CodeGrader, refuse_assertions, require

Unset = Annotated[str | None, Field(exclude_if=lambda value: value is None)]
"""An option that stays out of the fingerprint until it is set, so that adding it to a grader ends no history."""
_without_thinking = lru_cache(maxsize=1)(without_thinking)
"""The graders of a list read the same output, one after another."""


class TextSettings(BaseGraderSettings):
    """The settings of a grader of text, which say what part of the output it grades."""

    field: str | None = None
    """Grade this key of a JSON output (`a.b` goes deeper), against the same key of `expected` if that is an object."""
    after: Unset = None
    """Grade what follows the last occurrence of this text, such as `the answer is`."""

    @property
    def default_name(self) -> str:
        return self.field or self.type

    @property
    def subject(self) -> str:
        """The part of the output that is graded, for the start of a grader's description."""
        whole = f"output's `{self.field}`" if self.field else "output"
        return f"What follows `{self.after}` in the {whole}" if self.after else f"The {whole}"

    def expected(self, case: Case) -> list[Any]:
        """The case's expected answers, of which any one passes."""
        found = alternatives(case.expected)
        if not self.field:
            return found
        picked: list[Any] = []
        for one in found:
            picked += alternatives(one if (whole := as_object(one)) is None else pick(whole, self.field))
        return picked

    def require_readable(self, cases: Iterable[Case], fits: Callable[[Any], object], needs: str) -> None:
        """Refuse the cases with an expected answer that this grader cannot read."""
        refuse_assertions(cases, self.type)
        if self.field:
            needs += f" (where that is an object, under its key `{self.field}`)"

        def unread(case: Case) -> list[Any]:
            return [one for one in found if not fits(one)] if (found := self.expected(case)) else [case.expected]

        require(cases, lambda case: not unread(case), self.type, needs, lambda case: unread(case)[0])


def quoted(value: object) -> str:
    text = as_text(value)
    return f"`{text if len(text) <= 240 else shorten(text, 200)}`"  # The note of a cut is some 40 characters itself.


def either(values: Iterable[object]) -> str:
    return " or ".join(map(quoted, values))


def no_answer(why: str) -> Grade:
    return Grade(0, f"Could not find an answer: {why}", answered=False)


class TextGrader(CodeGrader):
    """A grader of the output without its thinking, or of the part that `field` and `after` name."""

    def __init__(self, settings: TextSettings, description: str, *depends_on: object) -> None:
        super().__init__(settings, description, *depends_on)
        self.field, self.after, self.expected = settings.field, settings.after, settings.expected

    @abstractmethod
    def compare(self, text: str, expected: list[Any]) -> Grade:
        """Grade the chosen part of an output. `expected` has every answer that passes."""

    def show(self, value: Any) -> str:
        """The value of the output's `field`, as `compare` takes it."""
        return as_text(value)

    def grade_sync(self, case: Case, answer: Answer) -> Grade:
        text = _without_thinking(answer.output)
        if self.field and (text := in_field(text, self.field, self.show)) is None:
            return no_answer(f"the output has no valid JSON object with `{self.field}`.")
        if self.after and (text := after_marker(text, self.after)) is None:
            return no_answer(f"the output lacks {quoted(self.after)}.")
        return self.compare(text, self.expected(case))

    def ideal(self, case: Case) -> Answer | None:
        return self.answer_of(self.expected(case)[0])

    def answer_of(self, value: Any) -> Answer:
        """An output that gives this value where the grader looks for it."""
        if self.after and after_marker(as_text(value), self.after) is None:
            box = "\\boxed" in self.after
            value = f"\\boxed{{{as_text(value)}}}" if box else f"{self.after} {as_text(value)}"
        for key in reversed(self.field.split(".") if self.field else ()):
            value = {key: value}
        return Answer(as_text(value))
