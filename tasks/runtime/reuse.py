"""Which stored trials and grades a run may reuse: only those whose every cause can be seen.

Each is stored under a key that holds what it depended on beside the variant, the case and the grader.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from evalclimb import providers
from evalclimb.core.eval import Eval
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.records import Answer, Case, Grade, Variant
from evalclimb.core.settings.grader import GraderSettings, ProgramSettings, each_grader
from evalclimb.core.settings.version import expand_version
from evalclimb.graders import judge_models
from evalclimb.graders.base import RULES, BaseGrader, Expense
from evalclimb.providers.recorder import Recorder

from ...storage.grades import PartGrade
from ...storage.trials import Pool

JUDGE = "judge"
"""The name under which the judges' grades are put out of use, as a pool's trials are under its name."""
_PROGRAMS = ""
"""Stands for the models that the user's programs call."""


def grade_prefix(grader: str) -> str:
    """How the key of every grade begins that this grader gave under today's rules."""
    return f"{grader}-{RULES}-"


def paid_parts_of(grader: BaseGrader) -> list[BaseGrader]:
    """The parts whose grades are worth storing. Plain code grades again for free."""
    return [part for part in grader.parts if part.expense > Expense.CODE]


class PartGrading:
    """One answer's grading, in which a judge or a program is asked only if its grade is not stored."""

    def __init__(self, stored: Mapping[str, PartGrade], grade_id: str = "") -> None:
        """`stored` is by fingerprint, and `grade_id` names the row that will hold the new calls."""
        self._stored, self._grade_id = stored, grade_id
        self.used: dict[str, PartGrade] = {}
        """The paid grades so far. They are worth keeping even if a later part fails."""

    async def grade(self, part: BaseGrader, case: Case, answer: Answer, recorder: Recorder) -> Grade:
        known = self.used.get(part.fingerprint) or self._stored.get(part.fingerprint)
        if known and (grade := part.restored(case, known.grade)):
            self.used[part.fingerprint] = known._replace(grade=grade)
            return grade
        first = len(recorder.calls)
        grade = await part.grade(case, answer, recorder)
        usd = sum(call.cost_usd or 0 for call in recorder.calls[first:])
        self.used[part.fingerprint] = PartGrade(grade, self._grade_id, first, len(recorder.calls), usd)
        return grade


@dataclass
class Reuse:
    """The keys of one flow. Its shards on other machines get a copy."""

    run_id: str
    """The outermost run. What the user's code gave is reused under this id alone, unless it has a `version`."""
    generations: dict[str, int]
    """How often each pool's trials have been put out of use."""
    identities: dict[str, str | None] = field(default_factory=dict[str, str | None])
    """Each model's endpoint or weights, as they were when the flow first looked."""
    served: dict[str, str | None] = field(default_factory=dict[str, str | None])
    """The model that the provider serves now, by the name that requests use."""
    current_trials: set[str] = field(default_factory=set[str])
    """The pools whose stored trials have had their live check."""
    current_grades: set[str] = field(default_factory=set[str])
    """The pools whose stored grades have had theirs. It holds `JUDGE` once a judge has answered for all pools."""

    def trial_key(self, eval: Eval, variant: Variant, pool: Pool, runs_code: bool) -> str:
        settings, user = eval.settings, eval.settings.simulated_user
        models = [*filter(None, [variant.api.model, settings.user_model]), *[_PROGRAMS] * runs_code]
        unseen_user = user is not None and user.function is not None and user.version is None
        run_id = self.run_id if unseen_user or (runs_code and settings.app.version is None) else None
        stale = [self.generations.get(name, 0) for name in (pool.name, *([] if pool.run_id else [""]))]
        return fingerprint(self._identify(models), run_id, stale)

    def grade_key(self, eval: Eval, grader: str) -> str:
        return self._grade_key(eval.settings.grader, grader)

    def part_keys(self, grader: BaseGrader) -> dict[str, str]:
        """The key that each judge or program in a grader would have alone, by its fingerprint."""
        return {part.fingerprint: self._grade_key(part.settings, part.fingerprint) for part in paid_parts_of(grader)}

    def _grade_key(self, settings: GraderSettings, grader: str) -> str:
        programs = [one for one in each_grader(settings) if isinstance(one, ProgramSettings)]
        versions = [expand_version(one.version, "grader.version") or self.run_id for one in programs]
        models = self._identify([*judge_models(settings), *[_PROGRAMS] * bool(programs)])
        return grade_prefix(grader) + fingerprint(models, versions, self.generations.get(JUDGE, 0))

    def _identify(self, models: list[str]) -> list[str | None]:
        self.identities |= {model: providers.identity(model) for model in models if model not in self.identities}
        return [self.identities[model] for model in models]
