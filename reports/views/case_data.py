"""What the script of a list of cases works on. static/cases/data.js reads it."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

from evalclimb.core.messages.content import plain
from evalclimb.core.records import Case, Json, Split, Transcript, Trial
from evalclimb.core.text import as_text

from .breakdown import label_reader
from .sides import Side, TrialKey, trial_key
from .trials import outcome
from .turns import input_turns

Place = tuple[int, int]
"""The page of a trial's transcript and its position there, both from 1."""
NOT_STORED = "The transcript is no longer stored."
_FAILED_CLAIM = re.compile(r"Fails: .+?[.?] \((.+)\)")
_Key = TypeVar("_Key", bound=Hashable)


class _Numbers(dict[_Key, int]):
    """Gives each value a number when it is first looked up, so that the data holds it once."""

    def __missing__(self, key: _Key) -> int:
        number = self[key] = len(self)
        return number


def list_data(
    cases: Sequence[Case], sides: Sequence[Side], splits: Mapping[str, Split], places: Mapping[TrialKey, Place]
) -> Json:
    """All that the filters need, in columns. The texts are in other files, and are loaded when they are wanted."""
    position = {case.id: number for number, case in enumerate(cases)}
    tags, labels, outcomes = _Numbers[str](), _Numbers[str | None](), _Numbers[tuple[str, str]]()
    metrics = list(dict.fromkeys(name for side in sides for trial in side.trials for name in trial.metrics))
    grades = _Numbers[tuple[float | None, ...]]()
    label = label_reader(cases)

    def columns(side: Side) -> Json:
        trials = sorted(side.trials, key=lambda trial: trial.repeat)
        found = [places.get(trial_key(trial)) for trial in trials]
        return {
            "name": side.name,
            "case": [position[trial.case_id] for trial in trials],
            "score": [trial.counted for trial in trials],
            "outcome": [outcomes[outcome(trial)] for trial in trials],
            "graded": [int(trial.score is not None) for trial in trials],
            "fresh": [int(trial.fresh) for trial in trials],
            "place": found,
            "bare": {str(n): (trials[n].extracted or "", "", NOT_STORED, "") for n, at in enumerate(found) if not at},
            "grade": metrics and [grades[tuple(map(trial.counted_for, metrics))] for trial in trials],
            "label": label and [labels[label(trial.extracted)] for trial in trials],
        }

    return {
        "ids": list(position),
        "splits": [splits.get(case.id, "") for case in cases] if splits else [],
        "tagged": [[tags[tag] for tag in dict.fromkeys(case.tags)] for case in cases],
        "expected": label and [labels[label(as_text(case.expected))] for case in cases],
        "sides": [columns(side) for side in sides],
        "tags": list(tags),
        "labels": list(labels),
        "outcomes": list(outcomes),
        "metrics": metrics,
        "grades": list(grades),
    }


def case_texts(case: Case) -> tuple[str, str, str]:
    """A case's last message, its expected answer, and the messages before the last."""
    *earlier, last = input_turns(case.input)
    return last.text, "" if case.expected is None else as_text(case.expected), "\n".join(one.text for one in earlier)


def trial_texts(transcript: Transcript) -> tuple[str, str, str, str]:
    """A trial's answer, the part of it that was graded, the reason for its grade, and what else a search covers."""
    trial, answer = transcript.trial, transcript.answer
    used = "\n".join(plain(f"{call.get('name')}({as_text(call.get('input'))})") for call in answer.tool_calls)
    said = [as_text(one["content"]) for one in answer.conversation.messages] if answer.conversation else []
    reason = trial.error or answer.error or _failed_reasons(trial, transcript.reasons) or transcript.reason
    more = [*said, *(text for text in (transcript.reason, *transcript.reasons.values()) if text not in reason)]
    shown = answer.output if answer.output.strip() else used
    graded = trial.extracted if trial.extracted and trial.extracted != answer.output.strip() else ""
    return shown, graded, reason, "\n".join(more if shown is used else [*more, used])


def _failed_reasons(trial: Trial, reasons: Mapping[str, str]) -> str:
    """Why each metric failed. A rubric's reason starts with its claim, which is the same in every row and is cut."""
    failed = (reason for name, reason in reasons.items() if trial.metrics.get(name, 1) < 1)
    return " ".join(found[1] if (found := _FAILED_CLAIM.fullmatch(reason)) else reason for reason in failed)
