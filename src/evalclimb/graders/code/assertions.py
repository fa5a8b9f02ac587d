"""The `assertions` grader: each case lists its own checks, and all must hold."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

from pydantic import ValidationError

from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.json_values import as_object
from evalclimb.core.protocols import Model
from evalclimb.core.records import Answer, Case, Grade
from evalclimb.core.settings.base import explain
from evalclimb.core.settings.grader import BaseGraderSettings, JudgeSettings, ProgramSettings, each_grader
from evalclimb.graders.answers.comparing import TextGrader
from evalclimb.graders.answers.equality import typed
from evalclimb.graders.answers.expected import assertions_in, claims_in
from evalclimb.graders.base import BaseGrader, require
from evalclimb.graders.combined import lowest
from evalclimb.graders.registry import build_one, read_grader


class _Assertion(NamedTuple):
    grader: BaseGrader
    expected: Any
    negated: bool

    async def grade(self, case: Case, answer: Answer, model: Model) -> Grade:
        case = replace(case, expected=self.expected)
        grade = await self.grader.grade(case, answer, model)
        if not self.negated:
            return grade
        if grade.score < 1 and (plainly := typed(answer.output)) != answer.output:
            # A curly quote must not get an output past a ban.
            again = await self.grader.grade(case, replace(answer, output=plainly), model)
            grade = again if again.score == 1 else grade
        if not grade.answered and isinstance(self.grader, TextGrader) and (self.grader.field or self.grader.after):
            return grade  # An output without the part that the check is about cannot pass.
        verdict = "A check that must fail passed" if grade.score == 1 else "Rightly fails a check"
        return Grade(1 - grade.score, f"{verdict}: {grade.reason}")


class Assertions(BaseGraderSettings):
    type: Literal["assertions"] = "assertions"


class AssertionsGrader(BaseGrader):
    def __init__(self, settings: Assertions, eval: Eval) -> None:
        super().__init__(settings, "The output must pass every check that its case lists.")
        self._eval, cases = eval, eval.cases
        self._built: dict[str, _Assertion] = {}
        if not any(one.type == "rubric" for one in each_grader(eval.settings.grader)):
            needs = "a judge for its `claims`, so list `{type: rubric, require_all: true}` beside this grader"
            require(cases, lambda case: not claims_in(case.expected), "assertions", needs)
        needs = "an `expected` such as `{assert: [{type: contains, expected: refund}]}`"
        # A case may leave all its checking to the claims of a rubric beside this grader.
        require(cases, lambda case: self._assertions(case) or claims_in(case.expected), "assertions", needs)
        self._asks_for_something = not all(one.negated for case in cases for one in self._assertions(case))

    def _assertions(self, case: Case) -> list[_Assertion]:
        found: list[_Assertion] = []
        for number, item in enumerate(assertions_in(case.expected) or (), 1):
            if (key := fingerprint(item)) not in self._built:
                try:
                    self._built[key] = self._read(item, case)
                except (BadInput, ValueError) as error:
                    problem = explain(error) if isinstance(error, ValidationError) else error
                    raise BadInput(f"Assertion {number} of case {case.id}: {problem}") from None
            found.append(self._built[key])
        return found

    def _read(self, item: Any, case: Case) -> _Assertion:
        fields = dict(as_object(item) or {})
        expected, negated = fields.pop("expected", None), fields.pop("not", False)
        if not isinstance(negated, bool):
            raise BadInput("`not` must be true or false.")
        settings = read_grader(fields)
        if isinstance(settings, JudgeSettings | ProgramSettings | Assertions):
            raise BadInput(f"`{settings.type}` cannot be an assertion. List it beside `assertions` in `grader`.")
        if settings.name or settings.weight is not None or settings.metric_weights:
            raise BadInput("An assertion has no name or weight, since all must hold. For metrics, list named graders.")
        if names := settings.file_names(self._eval.folder):
            raise BadInput(f"An assertion reads no file. Give the contents of {names[0]} here, not a path.")
        grader = build_one(settings, self._eval.changed(cases=(replace(case, expected=expected),)))
        return _Assertion(grader, expected, negated)

    async def grade(self, case: Case, answer: Answer, model: Model) -> Grade:
        grades = [await one.grade(case, answer, model) for one in self._assertions(case)]
        return lowest(grades) if grades else Grade(1, "The case lists no checks.")

    def applies_to(self, case: Case) -> bool:
        return bool(assertions_in(case.expected))

    def wants_nothing(self, case: Case) -> bool:
        """Silence is right for a case that has only bans, unless no case at all asks for anything."""
        found = self._assertions(case)
        silent = (one.negated or one.grader.wants_nothing(replace(case, expected=one.expected)) for one in found)
        return bool(found) and self._asks_for_something and all(silent)
