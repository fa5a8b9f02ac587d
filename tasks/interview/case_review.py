"""The pause in which the user reads every case, changes some and approves the rest."""

from collections.abc import Callable
from pathlib import Path

from evalclimb.core.errors import BadInput
from evalclimb.core.text import plural
from evalclimb.datasets.candidates import Candidate
from evalclimb.datasets.draft import REVIEW_HELP, Draft, revise, warnings
from evalclimb.datasets.review_commands import is_unfinished

from ...reports.html.review import write_review
from ..runtime.console import Question, current_console
from .progress import Interview


def converse(question: Question, given: str | None, yes: bool, obey: Callable[[str], bool]) -> None:
    """Take commands until `obey` says that they settle the matter. A flag's commands come first."""
    if given is not None and obey(given):
        return
    console = current_console()
    while True:
        try:
            line = console.ask(question, yes)
            while is_unfinished(line):
                line = line[:-1] + console.ask(Question("...", question.flag, ""))
            if obey(line):
                return
        except BadInput as error:
            if yes or not console.attended:
                raise
            console.say(f"{error}\n{error.detail}".strip())


def counts(draft: Draft) -> str:
    answered = sum(one.expected is not None for one in draft.kept)
    suggested = f", {len(draft.unreviewed):,} with only a suggested one" if draft.unreviewed else ""
    return f"{plural(len(draft.kept), 'case')}: {answered:,} with an expected answer{suggested}."


def introduce(page: Path, name: str, draft: Draft, yes: bool) -> None:
    """Write the review page, and say what is on it and how to change it."""
    console = current_console()
    write_review(page, name, draft)
    if not draft.candidates:
        console.say('\nThere are no cases yet. Write five to ten, each with: add "input" "expected answer"')
        return
    console.tell(f"\n{counts(draft)}")
    for warning in warnings(draft):
        console.tell(f"Warning: {warning.message}")
    console.say(f"Read them here: {page.as_uri()}" + (f"\n{REVIEW_HELP}" if not yes else ""))


def review_cases(interview: Interview) -> None:
    """Returns once the cases as they stand are approved. Any change to them brings the question back."""
    progress, page, name = interview.progress, interview.review_page, interview.folder.name
    _drop_unlogged(interview)
    if progress.approved == progress.draft.content and interview.given.review is None:
        return
    answered = interview.given.review is not None and not interview.console.attended
    introduce(page, name, progress.draft, interview.yes or answered)

    def obey(line: str) -> bool:
        before = progress.draft
        progress.draft, approved = revise(before, line)
        progress.approved = progress.draft.content if approved else ""
        interview.save()
        write_review(page, name, progress.draft)
        if progress.draft.differs_from(before):
            interview.console.say(f"Now {counts(progress.draft)} Reload the page to see them.")
        return approved

    question = Question("Approve these cases, or change them?", "--review approve", "approve")
    converse(question, interview.given.review, interview.yes, obey)


def settle_answers(interview: Interview) -> None:
    """Ask what to do with cases that lack an expected answer. `--yes` never makes a model's answer the expected one."""
    progress = interview.progress
    _drop_unlogged(interview)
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
        _drop(interview, lambda one: one.suggested is None, "with no logged answer to grade")


def _drop(interview: Interview, unfit: Callable[[Candidate], bool], why: str) -> None:
    draft = interview.progress.draft
    if places := [str(at + 1) for at, one in enumerate(draft.candidates) if not one.dropped and unfit(one)]:
        interview.progress.draft = revise(draft, f"drop {' '.join(places)}")[0]
        interview.console.tell(f"Left out {plural(len(places), 'case')} {why}.")
