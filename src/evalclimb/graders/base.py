"""The base classes of the graders, and how they refuse cases that they cannot grade."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Self

from evalclimb.core.errors import BadInput
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.protocols import Model
from evalclimb.core.records import Answer, Case, Grade
from evalclimb.core.settings.grader import BaseGraderSettings
from evalclimb.core.text import as_text, plural, shorten
from evalclimb.graders.answers.expected import assertions_in

RULES = 2
"""Raise it when a built-in grader starts to grade differently, so that stored grades are not reused."""


class Expense(IntEnum):
    """What does the grading, cheapest first. Above `CODE`, a grade may not repeat, and we cannot see what it checks."""

    CODE = 0
    PROGRAM = 1
    JUDGE = 2


GradePart = Callable[["BaseGrader"], Awaitable[Grade]]
"""Gets one part's grade of the answer in hand: from that part, or from the store."""


class BaseGrader(ABC):
    """A `Grader` with a fingerprint, a description, and the facts that its validation needs."""

    expense = Expense.CODE
    metric_names: tuple[str, ...] = ()
    """The metrics that are known before any trial."""
    open_metrics = False
    """Whether trials may have other metrics too, as the user's own code can give any."""
    given_names: Mapping[str, str] = {}
    """The user's names for its metrics, which `Named` applies."""

    def __init__(self, settings: BaseGraderSettings, description: str, *depends_on: object) -> None:
        self.settings, self.description = settings, description
        self.fingerprint = fingerprint(1, settings.model_dump(exclude={"name", "weight", "weights"}), *depends_on)
        """A hash of the grader as the user set it up. Histories go by it, so it must not change between releases."""

    @abstractmethod
    async def grade(self, case: Case, answer: Answer, model: Model) -> Grade: ...

    @property
    def always_has_metrics(self) -> bool:
        return bool(self.metric_names) and not self.open_metrics

    @property
    def parts(self) -> Sequence["BaseGrader"]:
        """The single graders that it is made of. Each one's grades are stored and reused on their own."""
        return [self]

    @property
    def named_parts(self) -> Sequence["BaseGrader"]:
        """The smallest graders that give its metrics under their full names."""
        return [self]

    async def compose(self, case: Case, grade_part: GradePart) -> Grade:
        """Its grade, made from those of its `parts`."""
        return await grade_part(self)

    def restored(self, case: Case, grade: Grade) -> Grade | None:
        """A stored grade with the metrics that it would have today. None if it must be given again."""
        return grade

    def grader_of(self, metric: str | None) -> "BaseGrader":
        """The one of `named_parts` that gives this metric. The score, None, is the whole grader's."""
        return self

    def metric_fingerprint(self, metric: str) -> str:
        """A hash of what one metric depends on, which its weight and the other graders of a list do not change."""
        return self.fingerprint

    def applies_to(self, case: Case) -> bool:
        """Whether it has anything to check in this case."""
        return True

    def metrics_for(self, case: Case) -> Sequence[str]:
        """Those of `metric_names` that an answer to this case can get."""
        return self.metric_names

    def in_score(self, metric: str) -> bool:
        """False for the metrics of a listed grader with the weight 0."""
        return True

    def ideal(self, case: Case) -> Answer | None:
        """An answer that must pass, if the case holds one."""
        return None

    def wants_nothing(self, case: Case) -> bool:
        """Whether doing nothing is right for this case."""
        return False

    def passes(self, score: float) -> bool:
        return score > 0.5

    def passes_on(self, metric: str | None, value: float) -> bool:
        """Whether this value of a metric is a pass. None stands for the score."""
        return self.grader_of(metric).passes(value)

    def verdict(self, score: float) -> str:
        """The score as a word. Two raters agree when their scores give the same verdict."""
        return "pass" if self.passes(score) else "fail"


class GraderOfParts(BaseGrader):
    """A grader that only makes one grade from those of others."""

    @abstractmethod
    async def compose(self, case: Case, grade_part: GradePart) -> Grade: ...

    async def grade(self, case: Case, answer: Answer, model: Model) -> Grade:
        return await self.compose(case, lambda part: part.grade(case, answer, model))

    def wants_nothing(self, case: Case) -> bool:
        return any(part.wants_nothing(case) for part in self.parts)


class CodeGrader(BaseGrader):
    """A grader that is our own plain code, and so needs no model and no event loop."""

    searches_everything = False
    """Whether an expected answer passes wherever it stands in the output, even in the working."""

    @abstractmethod
    def grade_sync(self, case: Case, answer: Answer) -> Grade: ...

    async def grade(self, case: Case, answer: Answer, model: Model) -> Grade:
        return self.grade_sync(case, answer)


class ComparisonJudge(BaseGrader):
    """A judge that is shown two answers, so that validation must check whether their order sways it."""

    @abstractmethod
    def position(self, case: Case, answer: Answer) -> str:
        """Where the judge sees this answer: `A` or `B`."""

    @abstractmethod
    def swapped(self) -> Self:
        """The same judge, shown every pair the other way round."""


def require(
    cases: Iterable[Case],
    fits: Callable[[Case], object],
    grader: str,
    needs: str,
    shown: Callable[[Case], object] | None = None,
) -> None:
    """Refuse cases that a grader could never grade, before anything is spent on them. `shown` is the part to quote."""
    unfit = [case for case in cases if not fits(case)]
    if unfit:
        names = ", ".join(case.id for case in unfit[:5]) + (", ..." if len(unfit) > 5 else "")
        raise BadInput(
            f"The `{grader}` grader cannot grade {plural(len(unfit), 'case')} ({names}): each needs {needs}. "
            "Fix the cases, or choose another grader.",
            "\n".join(f"{case.id} has `{shorten(as_text(shown(case)), 100)}`." for case in unfit[:5]) if shown else "",
        )


def refuse_assertions(cases: Iterable[Case], grader: str) -> None:
    needs = "another `expected` than `{assert: [...]}`, which is for the `assertions` grader"
    require(cases, lambda case: assertions_in(case.expected) is None, grader, needs)
