"""The review of a handful of grades."""

from collections.abc import Sequence
from dataclasses import dataclass

from evalclimb.core.records import Case, Json, Transcript
from evalclimb.graders.base import BaseGrader
from evalclimb.graders.validation.agreement import UserLabel, verdicts

from ...views.turns import Turn, conversation, played_turns, with_results
from .values import box, sections
from .view import ReviewView


@dataclass(frozen=True)
class Graded:
    case: Case
    transcript: Transcript
    yours: float | None = None

    @property
    def score(self) -> float | None:
        return self.transcript.trial.score

    def verdict(self, grader: BaseGrader) -> str | None:
        """The grader's own word for the score, which validation also goes by. None if there is no grade."""
        return None if self.score is None else grader.verdict(self.score)

    def shown(self, grader: BaseGrader) -> str:
        """The verdict, with the score where that says more."""
        if (verdict := self.verdict(grader)) is None:
            return self.transcript.trial.status.replace("_", " ")
        return verdict if self.score == verdicts(grader)[verdict] else f"{verdict} ({self.score:.0%})"

    def label(self, score: float) -> UserLabel:
        return UserLabel(self.case, self.transcript.answer, score)

    @property
    def turns(self) -> list[Turn]:
        """What the app did: its conversation, or its tool calls and then its answer, and the files that it wrote."""
        answer, error = self.transcript.answer, self.transcript.trial.error
        seen = conversation(self.transcript.calls)
        if answer.conversation:
            played = played_turns(self.case.input, answer.conversation, seen)
            turns = [one for one in played if one.label != "Scenario"]
        else:
            turns = list(map(with_results(seen), answer.tool_calls))
            turns += [Turn("reply", "Answer", answer.output)] if answer.output or not (turns or error) else []
        written = {name: text for name, text in answer.files.items() if self.case.files.get(name) != text}
        turns += [Turn("tool", f"File {name}", text) for name, text in written.items()]
        return turns + ([Turn("error", "Error", error)] if error else [])


class GradesView(ReviewView):
    template, parts = "graded.html", ("summary",)
    sections, box = staticmethod(sections), staticmethod(box)

    def __init__(
        self, name: str, grader: BaseGrader, claims: Sequence[str], graded: Sequence[Graded], labels: Sequence[str] = ()
    ) -> None:
        super().__init__(name, graded, labels)
        self.grader, self.claims, self.graded, self.verdicts = grader, claims, graded, verdicts(grader)

    def fields(self, at: int) -> dict[str, Json]:
        return {"expect": box(self.graded[at].case.expected)}
