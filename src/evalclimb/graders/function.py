"""A grader that the user passes in from Python: a plain function, or an object with the `Grader` protocol."""

import inspect
import json
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, PlainSerializer

from evalclimb.apps.isolation.scripts.worker import CaseFields, UnusableFunction, plain_or_shown, wanted_arguments
from evalclimb.core.errors import BadInput, CallFailed, GraderFailed, Problem
from evalclimb.core.eval import Eval
from evalclimb.core.functions import call, crash_text, identity, name_of
from evalclimb.core.json_values import parse_json
from evalclimb.core.protocols import Model, SharedModel
from evalclimb.core.records import Answer, Case, Grade
from evalclimb.core.settings.grader import ProgramSettings
from evalclimb.graders.programs.grades import EVERY_METRIC, OFFERED, ProgramGrader, read_grade, trial_data


class Function(ProgramSettings):
    """The user's function or object. Wrap one in this only to give it options, such as a `weight` or a `version`."""

    type: Literal["function"] = "function"
    function: Annotated[Any, PlainSerializer(name_of)]
    description: str | None = Field(default=None, exclude=True)
    """What it checks, for reports and the proposer."""

    in_process: ClassVar[bool] = True

    def __init__(self, function: object, **options: Any) -> None:
        own = {name: getattr(function, name, None) for name in ("version", "description")}
        fields: dict[str, Any] = {"function": function, **own, **options}
        super().__init__(**fields)

    @property
    def default_name(self) -> str:
        return name_of(self.function)


class FunctionGrader(ProgramGrader):
    def __init__(self, settings: Function, eval: Eval) -> None:
        given, self._name = settings.function, f"`{name_of(settings.function)}`"
        self._is_object = hasattr(given, "grade")
        self._function = given.grade if self._is_object else given
        if isinstance(given, type):
            raise BadInput(f"The grader {self._name} is a class. Give an instance of it: {name_of(given)}(...).")
        try:
            self._wanted = [] if self._is_object else wanted_arguments(given, list(OFFERED))
            by_position = ("case", "answer", "model") if self._is_object else ()
            inspect.signature(self._function).bind(*by_position, **dict.fromkeys(self._wanted))
        except UnusableFunction as error:
            raise BadInput(f"The grader {self._name} cannot be called: {error}.") from None
        except (TypeError, ValueError) as error:
            raise BadInput(
                f"The grader {self._name} cannot be called: {error}. An object needs `grade(case, answer, model)`. "
                f"A function gets its arguments by name, from: {', '.join(OFFERED)}."
            ) from None
        takes = inspect.signature(self._function).parameters.get("expected")
        if takes and takes.default is takes.empty and all(case.expected is None for case in eval.cases):
            raise BadInput(
                f"The grader {self._name} takes `expected`, but no case has one. Give each case its answer under "
                "that name, or take the parameter out."
            )
        self._app_is_function = eval.settings.app.kind == "function" and "output" in self._wanted
        description = settings.description or f"The function {self._name} scores it."
        super().__init__(settings, description, getattr(given, "fingerprint", None) or identity(given))

    async def grade(self, case: Case, answer: Answer, model: Model) -> Grade:
        value = parse_json(answer.output) if self._app_is_function and answer.is_json is not False else None
        if answer.is_json is not None or not self._app_is_function:
            return await self._grade(case, answer, model, answer.output if value is None else value)
        # A probe or a label is text, and may stand for either the text or the value that the app would return.
        grades = [Grade(0, f"{self._name} takes no output of this type.", zeroed=EVERY_METRIC)]
        for output in [answer.output, *([] if value is None else [value])]:
            try:
                grades.insert(0, await self._grade(case, answer, model, output))
            except GraderFailed as failure:
                if not isinstance(failure.__cause__, TypeError | AttributeError):
                    raise
        return max(grades, key=lambda grade: grade.score)

    async def _grade(self, case: Case, answer: Answer, model: Model, output: object) -> Grade:
        # As for the `python` grader, the arguments are a copy in JSON, so that a function cannot change the case.
        named = json.loads(json.dumps(trial_data(case, answer, self._wanted)))
        if "output" in named:
            named["output"] = output
        if "case" in named:
            named["case"] = CaseFields(named["case"])
        by_position = (case, answer, SharedModel(model)) if self._is_object else ()
        try:
            value = await call(self._function, *by_position, **named)
            data = json.loads(json.dumps(value, default=_plain))
        except (GraderFailed, CallFailed, Problem):
            raise
        except Exception as error:
            raise GraderFailed(f"{self._name} failed: {crash_text(error)}") from error
        grade = read_grade(data, self._name)
        return replace(grade, answered=False) if isinstance(value, Grade) and not value.answered else grade


def _plain(value: Any) -> Any:
    """A `Grade` as any other program would give it."""
    if not isinstance(value, Grade):
        return plain_or_shown(value)
    metrics = {name: [score, value.reasons.get(name, "")] for name, score in value.metrics.items()}
    return {"score": value.score, "reason": value.reason, "extracted": value.extracted, "metrics": metrics}
