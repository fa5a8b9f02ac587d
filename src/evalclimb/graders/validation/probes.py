"""Sanity probes: expected answers must pass, and empty, "I don't know" and off-topic ones must fail."""

import re
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from pydantic import BaseModel

from evalclimb.core.messages.scenarios import scenario_of
from evalclimb.core.records import Answer, Case, Grade
from evalclimb.core.results import Check
from evalclimb.core.text import as_text, plural
from evalclimb.graders.base import BaseGrader, Expense

EXPECTED = "expected"
JUNK = {"empty": "", "I don't know": "I don't know.", "off-topic": "Giraffes browse thorny acacias by moonlight."}
_CASES = {Expense.CODE: 500, Expense.PROGRAM: 10, Expense.JUDGE: 5}
_LENIENCE = 0.2
"""For a judge or the user's code, "I don't know" may be the right answer to a case in a way that we cannot see."""
_NOT_THERE = re.compile(r"\b(?:KeyError|IndexError|FileNotFoundError|NoneType)\b|reported-state")
_CRASH = re.compile(r"(`[^`\n]+`) failed: .*?\b(\w+(?:Error|Exception))\b", re.DOTALL)


class Probe(NamedTuple):
    """A made-up answer whose verdict is known. `kind` is `EXPECTED` or a key of `JUNK`."""

    kind: str
    grader: BaseGrader
    case: Case
    answer: Answer
    played: bool = False
    """Whether a real answer to the case comes of a conversation, whose turns and end state cannot be made up."""

    def is_skipped(self, grade: Grade | str) -> bool:
        """Whether the grader looked for what only a conversation leaves, which says nothing against it."""
        return self.played and isinstance(grade, str) and bool(_NOT_THERE.search(grade))

    def is_right(self, grade: Grade) -> bool:
        return self.grader.passes(grade.score) == (self.kind == EXPECTED)


class ProbeCount(BaseModel, frozen=True):
    kind: str
    graded: int
    wrong: int
    unreadable: int
    mean_score: float | None
    skipped: int = 0
    crashes: tuple[str, ...] = ()
    """Which of the user's graders raised which kind of error. The error's text is left out: it may quote a case."""


def spread_sample(cases: Sequence[Case], count: int) -> list[Case]:
    """A random sample that is the same on every run, and nearly the same after cases are added."""
    return sorted(cases, key=lambda case: case.input_key)[:count]


def plan_probes(grader: BaseGrader, cases: Sequence[Case], has_user: bool = False) -> list[Probe]:
    shuffled = spread_sample(cases, max(_CASES.values()))
    probes: list[Probe] = []
    # Each part of a combined grader has its own idea of the expected answer, and no one answer need suit them all.
    for part in grader.parts:
        ideals = [Probe(EXPECTED, part, case, ideal) for case in shuffled if (ideal := part.ideal(case))]
        probes += ideals[: _CASES[part.expense]]
    for kind, text in JUNK.items():
        fitting = [case for case in shuffled if not grader.wants_nothing(case) and not _is_asked_for(text, case)]
        probes += [
            Probe(kind, grader, case, Answer(text, files=case.files)) for case in fitting[: _CASES[grader.expense]]
        ]
    return [one._replace(played=has_user and scenario_of(one.case.input) is not None) for one in probes]


def _is_asked_for(junk: str, case: Case) -> bool:
    return "know" in junk and "know" in as_text(case.expected).casefold()


def count_probes(probes: Sequence[Probe], grades: Sequence[Grade | str]) -> list[ProbeCount]:
    counts: list[ProbeCount] = []
    for kind in dict.fromkeys(probe.kind for probe in probes):
        pairs = [(probe, grade) for probe, grade in zip(probes, grades, strict=True) if probe.kind == kind]
        graded = [(probe, grade) for probe, grade in pairs if isinstance(grade, Grade)]
        wrong = sum(not probe.is_right(grade) for probe, grade in graded)
        mean = fmean(grade.score for _, grade in graded) if graded else None
        errors = [grade for probe, grade in pairs if isinstance(grade, str) and not probe.is_skipped(grade)]
        crashes = {f"{found[1]} raised {found[2]}" for error in errors if (found := _CRASH.search(error))}
        counts.append(
            ProbeCount(
                kind=kind,
                graded=len(graded),
                wrong=wrong,
                unreadable=len(errors),
                mean_score=mean,
                skipped=len(pairs) - len(graded) - len(errors),
                crashes=tuple(sorted(crashes)),
            )
        )
    return counts


def probes_check(grader: BaseGrader, counts: Sequence[ProbeCount], passes_real_answers: bool) -> Check:
    """The `probes` check. It names no case, since checks are shown where held-out cases must not be."""
    strict = grader.expense == Expense.CODE
    faults: list[str] = []
    failed = False
    for one in counts:
        answers = plural(one.graded, f"{one.kind} answer" if one.kind != "I don't know" else '"I don\'t know" answer')
        serious = one.wrong > (0 if strict else _LENIENCE * one.graded)
        if one.wrong and one.kind == EXPECTED:
            # Where we cannot see what is checked, `expected` may be a note for the grader and no answer at all.
            failed |= serious and (strict or not passes_real_answers)
            advice = "" if strict else " If `expected` is a note and not an answer, write it as `{notes: ...}`."
            faults.append(f"It fails {one.wrong:,} of {answers}.{advice}")
        elif one.wrong:
            failed |= serious
            faults.append(f"It passes {one.wrong:,} of {answers}.")
        elif one.kind != EXPECTED and (one.mean_score or 0) >= 0.5:
            faults.append(f"It scores {answers} at {one.mean_score:.0%} on average.")
    if any(one.kind != EXPECTED and (one.wrong or (one.mean_score or 0) >= 0.5) for one in counts):
        faults.append("A climb could gain by saying nothing useful, so check for what a good answer must do.")
    if unreadable := sum(one.unreadable for one in counts):
        failed |= unreadable > sum(one.graded for one in counts)
        crashes = ", ".join(sorted({crash for one in counts for crash in one.crashes})[:3])
        faults.append(
            f"It could not grade {plural(unreadable, 'probe')}{crashes and f' ({crashes})'}. A grader must give any "
            "answer a score, even an empty one. The report of `evalclimb validate-grader` has its errors."
        )
    if faults or not counts:
        message = " ".join(faults) or "No case has an answer that must pass or fail, so nothing was probed."
        return Check(name="probes", status="fail" if failed else "warn", message=message)
    expected = sum(one.graded for one in counts if one.kind == EXPECTED)
    junk = sum(one.graded for one in counts) - expected
    said = [f"passes {plural(expected, 'expected answer')}"] if expected else []
    said += [f'rightly fails {junk:,} empty, "I don\'t know" and off-topic answers'] if junk else []
    sentences = [f"The grader {' and '.join(said)}."] if said else []
    if skipped := sum(one.skipped for one in counts):
        sentences.append(
            f"Skipped {plural(skipped, 'probe')}: the grader reads a conversation's turns or end state, which a "
            "made-up answer lacks. Read some graded conversations to check it."
        )
    return Check(name="probes", status="pass", message=" ".join(sentences))
