"""What happens when a judge is asked about something that it was not shown."""

from collections.abc import Sequence

from evalclimb.core.errors import GraderFailed
from evalclimb.core.protocols import Model
from evalclimb.core.records import Answer, Case, Grade
from evalclimb.graders.base import BaseGrader, GradePart

_OPENING = "The judge cannot tell"


class CannotTell(GraderFailed):
    def __init__(self, what: str, why: str | None, failing: Grade | None = None) -> None:
        super().__init__(
            f"{_OPENING} {what}, because {why}. Put the material in the case's input or `attachments`, or in the "
            "grader's `context`, or have the app make its calls through ANTHROPIC_BASE_URL."
        )
        self.failing = failing
        """Set when the answer fails on what could be seen. Its score is then that of those claims alone."""


class ForProbes(BaseGrader):
    """Wraps a grader for probes. Those only need to pass or fail, so one failed claim settles a `CannotTell`."""

    def __init__(self, grader: BaseGrader) -> None:
        self._grader = grader
        self.fingerprint, self.description, self.expense = grader.fingerprint, grader.description, grader.expense

    @property
    def parts(self) -> Sequence[BaseGrader]:
        return self._grader.parts

    async def compose(self, case: Case, grade_part: GradePart) -> Grade:
        return await self._grader.compose(case, lambda part: grade_part(ForProbes(part)))

    def restored(self, case: Case, grade: Grade) -> Grade | None:
        return self._grader.restored(case, grade)

    async def grade(self, case: Case, answer: Answer, model: Model) -> Grade:
        try:
            return await self._grader.grade(case, answer, model)
        except CannotTell as unseen:
            if unseen.failing:
                return unseen.failing
            raise


def cannot_tell(grade: Grade | str) -> bool:
    """Whether a grader's error is a `CannotTell`, which says nothing against the grader."""
    return isinstance(grade, str) and grade.startswith(_OPENING)
