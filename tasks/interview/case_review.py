"""The pause in which the user reads every case, changes some and approves the rest."""

from collections.abc import Callable, Sequence
from pathlib import Path

from evalclimb.core.errors import BadInput
from evalclimb.core.records import Answer
from evalclimb.core.text import plural
from evalclimb.datasets.candidates import Candidate
from evalclimb.datasets.draft import Draft, warnings
from evalclimb.datasets.label_set import label_set
from evalclimb.datasets.review_commands import Command
from evalclimb.datasets.revising import REVIEW_HELP, holds_private, revise
from evalclimb.graders.answers.expected import alternatives
from evalclimb.graders.validation.suggest import names_tools

from ...reports.html.review.cases import CasesView
from ..runtime.console import Question, current_console
from .progress import Interview
from .reviewing.converse import converse
from .reviewing.review import Review, Sender


def counts(draft: Draft) -> str:
    answered = sum(one.expected is not None for one in draft.kept)
    suggested = f", {len(draft.unreviewed):,} with only a suggested one" if draft.unreviewed else ""
    return f"{plural(len(draft.kept), 'case')}: {answered:,} with an expected answer{suggested}."


class CaseReview(Review):
    def __init__(
        self,
        copy: Path,
        name: str,
        draft: Draft,
        save: Callable[[Draft, bool], None],
        may_skip: bool = False,
        grades_logs: bool = False,
    ) -> None:
        """`save` gets each new draft and whether it is approved. It may refuse it."""
        self.copy, self.draft, self.approved = copy, draft, False
        self._name, self._save, self._may_skip, self._grades_logs = name, save, may_skip, grades_logs

    def view(self) -> CasesView:
        return CasesView(self._name, self.draft, self._may_skip, self._grades_logs)

    def introduce(self, quietly: bool) -> None:
        """Say what there is to review and, unless `quietly`, how to change it."""
        console = current_console()
        if not self.draft.candidates:
            console.tell('\nThere are no cases yet. Write five to ten, each with: add "input" "expected answer"')
            return
        console.tell(f"\n{counts(self.draft)}")
        for warning in warnings(self.draft):
            console.tell(f"Warning: {warning.message}")
        if not quietly:
            console.tell(REVIEW_HELP)

    def obey(self, given: Sequence[Command], sender: Sender) -> str | None:
        if self._may_skip and given == [["skip"]]:
            return "The cases wait for a later run, with your changes."
        before = self.draft
        revised, approved = revise(before, given, only_typos=sender == "flag")
        if self._grades_logs and sender != "flag" and not all(one.has_logged_answer for one in revised.kept):
            raise BadInput(
                "Only logged answers are graded, and that case has none. To run it, name your app with --app."
            )
        self._save(revised, approved)
        self.draft, self.approved = revised, approved
        if sender != "page":
            self._say_changes(before)
        return f"You approved {plural(len(revised.kept), 'case')}." if approved else None

    def _say_changes(self, before: Draft) -> None:
        console, draft, known = current_console(), self.draft, set(map(id, before.candidates))
        if (old := label_set(before)) and (new := [label for label in label_set(draft) if label not in old]):
            console.say(f"New among the labels: {', '.join(new)}.")
        if draft.differs_from(before):
            console.tell(f"Now {counts(draft)}")
        for number, one in enumerate(draft.candidates, 1):
            if id(one) not in known and not one.dropped and holds_private(draft, one):
                console.tell(f"Warning: case {number} holds a private value. `redact {number}` replaces it.")


def review_cases(interview: Interview) -> None:
    """Returns once the cases as they stand are approved. Any change to them brings the question back."""
    progress, given = interview.progress, interview.given.review
    _drop_unlogged(interview)
    if progress.approved == progress.draft.content and given is None:
        return

    def save(draft: Draft, approved: bool) -> None:
        with interview.changing():
            progress.draft, progress.approved = draft, draft.content if approved else ""

    name = interview.folder.name
    review = CaseReview(interview.review_page, name, progress.draft, save, grades_logs=interview.grades_logs)
    review.introduce(quietly=interview.yes or (given is not None and not interview.console.attended))
    question = Question("Approve these cases, or change them?", "--review approve", "approve")
    converse(review, question, given, interview.yes)


def settle_answers(interview: Interview) -> None:
    """Ask what to do with cases that lack an expected answer. `--yes` never makes a model's answer the expected one."""
    progress = interview.progress
    _drop_unlogged(interview)
    _drop_unfinished(interview)
    warned = warnings(progress.draft)
    if count := len(progress.draft.unreviewed):
        text = (
            f"\nFor {plural(count, 'case')}, the only answer is the one that a model gave.\n"
            "  accept  you have read those on the page, and corrected the wrong ones\n"
            "  ignore  use none of them; grading then takes a model as judge, or your own code\n"
            "Are they the expected answers?"
        )
        if interview.choose("logged_answers", text, "ignore", "accept") == "accept":
            progress.draft = revise(progress.draft, "accept")[0]
            progress.approved = progress.draft.content
            interview.forget("logged_answers")  # The user accepted these answers, and not those of a later sample.
    kept = progress.draft.kept
    if 0 < (count := sum(one.expected is None for one in kept)) < len(kept):
        text = (
            f"\n{count:,} of {len(kept):,} cases have no expected answer. `drop` them, so that code can grade the "
            "rest, or keep them and let a model `judge`?"
        )
        choices = ("drop", "judge") if count <= len(kept) / 2 else ("judge", "drop")
        if interview.choose("unanswered", text, *choices) == "drop":
            _drop(interview, lambda one: one.expected is None, "with no expected answer")
    progress.approved = progress.draft.content
    interview.save()
    for warning in warnings(progress.draft):
        if warning not in warned:
            interview.console.tell(f"Warning: {warning.message}")


def _drop_unlogged(interview: Interview) -> None:
    if interview.grades_logs:
        _drop(interview, lambda one: not one.has_logged_answer, "with no logged answer to grade")


def _drop_unfinished(interview: Interview) -> None:
    """Where the answer's text is graded, a reply that only calls a tool is a step whose end the log lacks."""
    kept = interview.progress.draft.kept
    if not interview.grades_logs or all(one.suggested is None for one in kept):
        return
    expected = [one for case in kept for one in alternatives(case.expected)]
    if not names_tools(expected, [Answer("", tool_calls=one.called) for one in kept]):
        _drop(interview, lambda one: one.suggested is None, "whose log ends at a tool call, with no answer to grade")


def _drop(interview: Interview, unfit: Callable[[Candidate], bool], why: str) -> None:
    draft = interview.progress.draft
    if places := [str(at + 1) for at, one in enumerate(draft.candidates) if not one.dropped and unfit(one)]:
        interview.progress.draft = revise(draft, f"drop {' '.join(places)}")[0]
        interview.console.tell(f"Left out {plural(len(places), 'case')} {why}.")
