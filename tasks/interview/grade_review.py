"""The pause in which the user checks a handful of grades. What they say of each is kept as a label."""

from dataclasses import replace
from typing import Any

from evalclimb.core.errors import BadInput
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.json_values import as_object
from evalclimb.core.messages.scenarios import scenario_of
from evalclimb.core.text import as_text
from evalclimb.datasets.draft import expecting
from evalclimb.datasets.review_commands import Word, commands, numbers, text_of, unknown
from evalclimb.graders.base import BaseGrader
from evalclimb.graders.judging.claims import claim_names
from evalclimb.graders.validation.agreement import UserLabel, outcome_key, verdicts
from evalclimb.graders.validation.labels import LABELS_FILE, add_labels

from ...reports.formats import preview
from ...reports.html.review import Graded, write_graded
from ..health import user_labels
from ..runtime.console import Question
from .case_review import converse
from .grader_choice import grader_section, try_out
from .progress import Interview

_HELP = """\
  agree                 the grades are right, apart from those you corrected
  {:<21} how you would score these; kept as labels
  expect 2 "billing"    the expected answer was wrong
  claim "The answer..." add a claim to a rubric; `unclaim 2` removes one
  grader contains       try another grader"""
_SCORES = {"pass": 1.0, "win": 1.0, "tie": 0.5, "loss": 0.0, "fail": 0.0}
_AGREE = ("agree", "no", "n", "none", "ok")


class _GradeReview:
    """The handful of graded cases, and what the user has said of them."""

    def __init__(self, interview: Interview) -> None:
        self.run, self.interview, self.page = interview.run, interview, interview.pages / "grades.html"
        self.graded: list[Graded] = []

    @property
    def grader(self) -> BaseGrader:
        return self.run.executor.grader

    @property
    def claims(self) -> list[str]:
        grader = self.interview.progress.grader
        claims: Any = grader.get("claims", []) if grader.get("type") == "rubric" else []
        return list(named.values()) if (named := as_object(claims)) else claims

    def _set_claims(self, claims: list[str]) -> None:
        """Claims that were given with names keep them, and a new one among those gets a name of its own."""
        progress = self.interview.progress
        names = {claim: name for name, claim in (as_object(progress.grader.get("claims")) or {}).items()}
        named = {names.get(claim, name): claim for claim, name in zip(claims, claim_names(claims), strict=True)}
        progress.grader = progress.grader | {"claims": named if names else claims}

    @property
    def help(self) -> str:
        return _HELP.format(", ".join(f"{word} {n}" for n, word in enumerate(verdicts(self.grader), 2)))

    def grade(self) -> None:
        """Grade the handful as the eval now stands, and show the grades."""
        self.graded = try_out(self.interview, self.interview.progress.grader)
        self._write_page()
        lines = [f"  Claim {number}: {claim}" for number, claim in enumerate(self.claims, 1)]
        for number, one in enumerate(self.graded, 1):
            shown = one.shown(self.grader)
            answer = preview(one.transcript.answer.output or one.transcript.trial.error or "", 32)
            if one.case.expected is not None and one.score != 1:
                answer += f" (expected {preview(as_text(one.case.expected), 24)})"
            if one.yours is not None:
                answer += f" (you: {self.grader.verdict(one.yours)})"
            asked = preview(as_text(scenario_of(one.case.input) or one.case.input), 40)
            lines.append(f"  {number}. {shown:<5} {asked}  ->  {answer}")
        self.interview.console.say("\n".join(["", *lines, f"In full, with the grader's reasons: {self.page.as_uri()}"]))

    def _write_page(self) -> None:
        """The labels are read from their file, so that what the user said in an earlier sitting stands."""
        labels = (one for one in user_labels(self.run.executor)[0] if one.metric is None)
        said = {(one.case.id, outcome_key(one.answer)): one.score for one in labels}
        self.graded = [
            replace(one, yours=said.get((one.case.id, outcome_key(one.transcript.answer)))) for one in self.graded
        ]
        write_graded(self.page, self.run.eval.name, self.grader, self.claims, self.graded)

    def obey(self, line: str) -> bool:
        """Carry out a line of commands, and say whether it ends the review. A bad command changes nothing."""
        progress, given = self.interview.progress, commands(line)
        grader, draft, before = progress.grader, progress.draft, self.graded
        seen = [one.verdict(self.grader) for one in before]
        said: dict[int, float] = {}
        try:
            for verb, *words in given:
                said |= self._do(verb, words)
            if grader != progress.grader or draft.differs_from(progress.draft):
                self.grade()
            corrected = {at: before[at].label(score) for at, score in said.items()}
            agreed = self._agreed(before, seen) if any(words[0].lower() in _AGREE for words in given) else {}
            self._keep(list((agreed | corrected).values()))
        except BadInput:
            if grader is not progress.grader or draft is not progress.draft:
                progress.grader, progress.draft = grader, draft
                self.graded = try_out(self.interview, grader)
                self._write_page()
            raise
        progress.approved = progress.draft.content
        progress.chosen = fingerprint([progress.approved, progress.app])
        self.interview.save()
        done = any(words[0].lower() in (*_AGREE, "skip") for words in given)
        if said:
            kept = ", ".join(f"{self.grader.verdict(score)} {at + 1}" for at, score in said.items())
            self.interview.console.say(f"Kept as your labels: {kept}." + " Change more, or `agree`." * (not done))
        return done

    def _agreed(self, before: list[Graded], seen: list[str | None]) -> dict[int, UserLabel]:
        """The verdicts that the user saw and did not correct, unless a change on the same line overturned them.

        A label keeps the verdict and not the score, since another grader may have another threshold.
        """
        return {
            at: old.label(verdicts(self.grader)[verdict])
            for at, (old, verdict, new) in enumerate(zip(before, seen, self.graded, strict=True))
            if verdict and verdict == new.verdict(self.grader) and old.yours is None
        }

    def _keep(self, labels: list[UserLabel]) -> None:
        if not labels:
            return
        fetched = "model" not in self.interview.progress.app and any(label.answer.calls for label in labels)
        why = "it holds your app's requests to its model, with any data that the app put in them" * fetched
        self.interview.keep_local(LABELS_FILE, why=why)
        add_labels(self.interview.folder, labels)
        self._write_page()

    def _do(self, verb: Word, words: list[Word]) -> dict[int, float]:
        """Carry out one command. Returns the scores that the user gave in it, by position."""
        progress, graded, claims = self.interview.progress, self.graded, self.claims
        match verb.lower(), words:
            case action, [] if action in (*_AGREE, "skip"):
                pass
            case action, [_, *_] if _SCORES.get(action) in verdicts(self.grader).values():
                return dict.fromkeys(numbers(words, len(graded)), _SCORES[action])
            case "expect", [which, _, *_]:
                draft, ids = progress.draft, {graded[at].case.id for at in numbers([which], len(graded))}
                fixed = {id(one) for row, one in zip(draft.rows, draft.kept, strict=True) if row["id"] in ids}
                cases = [expecting(one, words[1:]) if id(one) in fixed else one for one in draft.candidates]
                progress.draft = draft.with_candidates(cases)
            case "claim", [_, *_] if claims:
                self._set_claims(list(dict.fromkeys([*claims, text_of(words)])))
            case "unclaim", [_, *_] if claims:
                gone = numbers(words, len(claims))
                self._set_claims([claim for at, claim in enumerate(claims) if at not in gone])
            case "grader", [_, *_]:
                progress.grader = grader_section(self.interview, text_of(words), graded)
            case _:
                raise unknown([verb, *words], self.help)
        return {}


def check_grades(interview: Interview) -> None:
    """Show a handful of grades for the user to correct. With `--yes` nobody has looked, so none becomes a label."""
    review = _GradeReview(interview)
    review.grade()
    if not interview.yes and interview.given.grades is None:
        interview.console.say(review.help)
    default = "skip" if interview.yes else "agree"
    question = Question("Would you score any of these differently?", "--grades agree", default)
    converse(question, interview.given.grades, interview.yes, review.obey)
