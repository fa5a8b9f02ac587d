"""The pause in which the user checks a handful of grades. What they say of each is kept as a label."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from evalclimb.core.errors import BadInput
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.json_values import as_object
from evalclimb.core.messages.scenarios import scenario_of
from evalclimb.core.text import as_text, plural
from evalclimb.datasets.label_set import label_set
from evalclimb.datasets.review_commands import Command, Word, numbers, text_of, unknown
from evalclimb.datasets.revising import Revision, revise
from evalclimb.graders.base import BaseGrader
from evalclimb.graders.judging.claims import claim_names
from evalclimb.graders.validation.agreement import UserLabel, outcome_key, verdicts
from evalclimb.graders.validation.labels import LABELS_FILE, add_labels

from ...reports.formats import preview
from ...reports.html.review.grades import Graded, GradesView
from ...reports.views.case_data import trial_texts
from ..health import user_labels
from ..runtime.console import Question
from .grader_choice import grader_section, try_out, use_grader
from .progress import Interview
from .reviewing.converse import converse
from .reviewing.review import Review, Sender

_HELP = """\
  agree                 the grades are right, apart from those you corrected
  {:<21} how you would score these; kept as labels
  expect 2 "billing"    the expected answer was wrong; `label "refunds"` first adds a new label
  claim "The answer..." add a claim to a rubric; `unclaim 2` removes one
  grader contains       try another grader"""
_SCORES = {"pass": 1.0, "win": 1.0, "tie": 0.5, "loss": 0.0, "fail": 0.0}
_AGREE = ("agree", "no", "n", "none", "ok")
_GRADES_AGAIN = ("expect", "claim", "unclaim", "grader")


class _GradeReview(Review):
    """The handful of graded cases, and what the user has said of them."""

    def __init__(self, interview: Interview) -> None:
        self.run, self.interview, self.copy = interview.run, interview, interview.pages / "grades.html"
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

    def view(self) -> GradesView:
        labels = label_set(self.interview.progress.draft)
        return GradesView(self.run.eval.name, self.grader, self.claims, self.graded, labels)

    def runs_steps(self, verbs: Sequence[str]) -> bool:
        return any(verb.lower() in _GRADES_AGAIN for verb in verbs)

    def grade(self) -> None:
        """Grade the handful as the eval now stands, and show the grades."""
        self.graded = try_out(self.interview, self.interview.progress.grader)
        self._read_labels()
        lines = [f"  Claim {number}: {claim}" for number, claim in enumerate(self.claims, 1)]
        for number, one in enumerate(self.graded, 1):
            shown = one.shown(self.grader)
            answer = preview(trial_texts(one.transcript)[0] or one.transcript.trial.error or "", 32)
            if one.case.expected is not None and one.score != 1:
                answer += f" (expected {preview(as_text(one.case.expected), 24)})"
            if one.yours is not None:
                answer += f" (you: {self.grader.verdict(one.yours)})"
            asked = preview(as_text(scenario_of(one.case.input) or one.case.input), 40)
            lines.append(f"  {number}. {shown:<5} {asked}  ->  {answer}")
        self.interview.console.say("\n".join(["", *lines]))
        by_verdict = defaultdict[str, list[str]](list)
        for number, one in enumerate(self.graded, 1):
            by_verdict[one.verdict(self.grader) or "no grade"].append(str(number))
        self.interview.console.tell(" ".join(f"{k.capitalize()}: {', '.join(v)}." for k, v in by_verdict.items()))

    def _read_labels(self) -> None:
        """The labels are read from their file, so that what the user said in an earlier sitting stands."""
        labels = (one for one in user_labels(self.run.executor)[0] if one.metric is None)
        said = {(one.case.id, outcome_key(one.answer)): one.score for one in labels}
        self.graded = [
            replace(one, yours=said.get((one.case.id, outcome_key(one.transcript.answer)))) for one in self.graded
        ]

    def obey(self, given: Sequence[Command], sender: Sender) -> str | None:
        interview, progress, verbs = self.interview, self.interview.progress, {words[0].lower() for words in given}
        grader, draft, before = progress.grader, progress.draft, self.graded
        seen = [one.verdict(self.grader) for one in before]
        said: dict[int, float] = {}
        try:
            with interview.changing(), interview.taking_defaults() if sender == "page" else nullcontext():
                for verb, *words in given:
                    said |= self._do(verb, words, sender)
                if grader != progress.grader or draft.differs_from(progress.draft):
                    self.grade()
                corrected = {at: before[at].label(score) for at, score in said.items()}
                agreed = self._agreed(before, seen) if verbs.intersection(_AGREE) else {}
                self._keep(list((agreed | corrected).values()))
                progress.approved = progress.draft.content
                progress.chosen = fingerprint([progress.approved, progress.app])
        except (BadInput, OSError):
            if self.runs_steps(list(verbs)):
                use_grader(interview, grader)
                self.graded = before
            raise
        done = verbs.intersection((*_AGREE, "skip"))
        if said and sender != "page":
            kept = ", ".join(f"{self.grader.verdict(score)} {at + 1}" for at, score in said.items())
            interview.console.tell(f"Kept as your labels: {kept}." + " Change more, or `agree`." * (not done))
        labelled = plural(sum(one.yours is not None for one in self.graded), "verdict")
        return f"You checked the grades, and left {labelled} as labels." if done else None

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
        self._read_labels()

    def _do(self, verb: Word, words: list[Word], sender: Sender) -> dict[int, float]:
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
                revision = Revision(draft, only_typos=sender == "flag")
                for at in (at for at, one in enumerate(draft.candidates) if id(one) in fixed):
                    revision.expect(at, words[1:])
                progress.draft = revision.draft
            case "label", [_, *_]:
                progress.draft = revise(progress.draft, [[verb, *words]])[0]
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
        interview.console.tell(review.help)
    default = "skip" if interview.yes else "agree"
    question = Question("Would you score any of these differently?", "--grades agree", default)
    converse(review, question, interview.given.grades, interview.yes)
