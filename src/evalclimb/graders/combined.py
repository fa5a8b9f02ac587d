"""A list of graders with no names. An answer is as good as its lowest score."""

from collections.abc import Sequence

from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.records import Case, Grade
from evalclimb.graders.base import BaseGrader, Expense, GradePart, GraderOfParts


def lowest(grades: Sequence[Grade]) -> Grade:
    """Combine grades that must all hold. The result counts as unanswered if any of them does."""
    shortfalls = [grade for grade in grades if grade.score < 1]
    return Grade(
        min(grade.score for grade in grades),
        "\n".join(grade.reason for grade in shortfalls or grades),
        next((grade.extracted for grade in grades if grade.extracted is not None), None),
        all(grade.answered for grade in grades),
    )


class Combined(GraderOfParts):
    """It has no metrics: a part that is skipped after another's 0 would be measured on the good answers alone."""

    def __init__(self, parts: Sequence[BaseGrader]) -> None:
        # Code goes first: once it has given a 0, no judge needs to be paid.
        self._parts = sorted(parts, key=lambda part: part.expense)
        self.fingerprint = fingerprint([part.fingerprint for part in self.parts])
        self.description = "All of these must hold. " + " ".join(
            f"({number}) {part.description}" for number, part in enumerate(parts, 1)
        )
        self.expense = self.parts[-1].expense

    @property
    def parts(self) -> Sequence[BaseGrader]:
        return self._parts

    async def compose(self, case: Case, grade_part: GradePart) -> Grade:
        grades: list[Grade] = []
        for part in self.parts:
            if part.expense > Expense.CODE and any(grade.score == 0 for grade in grades):
                break
            grades.append(await grade_part(part))
        return lowest(grades)

    def passes(self, score: float) -> bool:
        return all(part.passes(score) for part in self.parts)
