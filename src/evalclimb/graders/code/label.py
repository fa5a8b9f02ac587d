"""The `label` grader: which one label of a fixed set does the output commit to?"""

from typing import Any, Literal

from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.records import Grade
from evalclimb.core.text import as_text
from evalclimb.graders.answers.comparing import TextGrader, TextSettings, either, no_answer, quoted
from evalclimb.graders.answers.declared import first_statement
from evalclimb.graders.answers.mentions import Labels


class Label(TextSettings):
    type: Literal["label"] = "label"
    labels: list[str | int | bool] | None = None
    """By default, the cases' expected values."""


class LabelGrader(TextGrader):
    def __init__(self, settings: Label, eval: Eval) -> None:
        needs = "one label as its `expected`, or `{any_of: [...]}` (`contains` looks for each of a list)"
        settings.require_readable(eval.cases, _is_label, needs)
        given = [as_text(label) for label in settings.labels or ()]
        if not all(label.strip() for label in given):
            raise BadInput("The grader's `labels` has a blank entry. Remove it, or give that label a name.")
        expected = {as_text(one) for case in eval.cases for one in settings.expected(case)}
        self.labels = Labels(given or list(expected))
        names = self.labels.names
        if not all(map(self.labels.whole, expected)):
            needs = f"an `expected` that is one of the grader's `labels` ({', '.join(names)})"
            settings.require_readable(eval.cases, lambda expected: self.labels.whole(as_text(expected)), needs)
        rule = f"must name the expected label, and only that one, out of: {', '.join(names)}."
        # A new label can turn a stored answer into a hedge, so the set is part of the fingerprint.
        super().__init__(settings, f"{settings.subject} {rule}", names)

    def compare(self, text: str, expected: list[Any]) -> Grade:
        wanted = [self.labels.whole(as_text(one)) or as_text(one) for one in expected]
        match self.labels.stated(first_statement(text)) if self.after else self.labels.named(text):
            case [label] if label in wanted:
                return Grade(1, f"Named {quoted(label)}, as expected.", label)
            case [label]:
                return Grade(0, f"Expected {either(wanted)}, got {quoted(label)}.", self.labels.whole(label))
            case []:
                return no_answer(f"expected {either(wanted)}, but the output names no label.")
            case several:
                named = " and ".join(map(quoted, several))
                return no_answer(f"expected {either(wanted)} alone, but the output names {named}.")


def _is_label(expected: Any) -> bool:
    return isinstance(expected, str | int | float) and bool(as_text(expected).strip())
