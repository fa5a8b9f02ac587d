"""Transcript pages and trials.jsonl, written in one pass over the trials."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import orjson

from evalclimb.core.records import Call, Case, Role, Split, Transcript, Trial
from evalclimb.core.text import as_text, plural

from ..formats import duration, preview, words
from ..views.case_data import Place, trial_texts
from ..views.sides import TrialKey, trial_key
from ..views.trials import outcome, standing
from ..views.turns import Turn, conversation, input_turns, played_turns, tool_call, usage
from .data_files import json_bytes
from .render import write_page

PAGE_ENTRIES = 100
PAGE_CHARACTERS = 1_000_000
_SHORT = 200
"""A system prompt longer than this is printed once in a report, and linked to."""
_FEW_TURNS = 8

TurnRow = tuple[str, str, str, str]
"""A turn's kind, label and text, and for a long shared text the link to the whole of it."""


class _Pages:
    """Fills numbered pages one at a time, so that memory does not grow with the run."""

    def __init__(self, folder: Path, template: str, name: str) -> None:
        self._folder, self._template, self._name = folder, template, name
        self._number, self._size = 1, 0
        self.entries: list[object] = []
        self._shared: list[str] = []
        self._printed: dict[tuple[int, int], tuple[str, str]] = {}
        """The start of each long shared text and the link to it, by length and hash."""

    def begin(self, size: int = 0) -> Place:
        """Settle the next entry's page before its `rows` are made. `size` counts its other text."""
        if len(self.entries) >= PAGE_ENTRIES or self._size >= PAGE_CHARACTERS:
            self.write(more=True)
        self._size += size
        return self._number, len(self.entries) + 1

    def rows(self, turns: list[Turn]) -> list[TurnRow]:
        rows: list[TurnRow] = []
        for kind, label, text in turns:
            text, link = self._share(text) if kind == "shared" and len(text) > _SHORT else (text, "")
            rows.append((kind, label, text, link))
            self._size += len(text)
        return rows

    def _share(self, text: str) -> tuple[str, str]:
        identity = len(text), hash(text)
        if identity not in self._printed:
            self._shared.append(text)
            self._size += len(text)
            self._printed[identity] = preview(text, 90), f"{self._number}.html#s{len(self._shared)}"
        return self._printed[identity]

    def write(self, more: bool = False) -> None:
        if self.entries:
            view = {"name": self._name, "page": self._number, "entries": self.entries, "shared": self._shared}
            write_page(self._folder / f"{self._number}.html", self._template, more=more, **view)
            self._number, self._size, self.entries, self._shared = self._number + 1, 0, [], []


def _view(transcript: Transcript, case: Case, about: list[str | None], pages: _Pages) -> tuple[object, ...]:
    """The values of one trial, in the order that transcripts.html unpacks them: that is faster than attributes."""
    trial, answer = transcript.trial, transcript.answer
    turns = conversation(transcript.calls) or [tool_call(call) for call in answer.tool_calls]
    asked = input_turns(case.input)
    folded = len(turns) > _FEW_TURNS
    stated = not folded and {turn.text for turn in asked} <= {turn.text for turn in turns}
    fold = folded and f"The conversation: {plural(len(turns), 'turn')}"
    if answer.conversation:
        asked, stated = played_turns(case.input, answer.conversation), False
        turns = turns if transcript.calls else []
        fold = turns and "What the app sent to its model"
    by_metric = bool(trial.metrics and transcript.reasons)  # Then the whole reason mostly repeats theirs.
    notes = [
        ("Graded part", trial.extracted if trial.extracted != answer.output else None),
        ("Grader", "" if by_metric else transcript.reason),
        ("Error", trial.error or answer.error),
        ("Why hard", case.why_hard),
    ]
    return (
        case.id,
        *outcome(trial),
        " · ".join(filter(None, [*about, *case.tags])),
        [] if stated else pages.rows(asked),
        pages.rows(turns),
        fold,
        answer.output,
        None if case.expected is None else as_text(case.expected),
        [(name, *standing(value), transcript.reasons.get(name, "")) for name, value in trial.metrics.items()],
        by_metric and transcript.reason,
        [note for note in notes if note[1]],
        answer.files,
        pages.rows(conversation(transcript.judge_calls)),
        transcript.judge_calls and usage(transcript.judge_calls),
        usage(transcript.calls) if transcript.calls else duration(trial.seconds),
    )


def _line(transcript: Transcript, case: Case, split: Split | None, link: str) -> bytes:
    trial = transcript.trial
    record = {name: getattr(trial, name) for name in Trial.__slots__ if name != "zeroed"}
    record.update(
        score=trial.counted,
        side=split,
        tags=case.tags,
        output=transcript.answer.output,
        expected=case.expected,
        reason=transcript.reason,
        metrics=dict(trial.metrics),
        reasons=dict(transcript.reasons),
        transcript=link,
    )
    return json_bytes(record) + b"\n"


@dataclass(frozen=True)
class Written:
    """What is kept of each transcript once it is written."""

    places: dict[TrialKey, Place] = field(default_factory=dict[TrialKey, Place])
    gists: dict[TrialKey, tuple[str, str]] = field(default_factory=dict[TrialKey, tuple[str, str]])

    def link(self, trial: Trial) -> str:
        """A link holds only numbers, so that no id becomes a path."""
        place = self.places.get(trial_key(trial))
        return f"transcripts/{place[0]}.html#t{place[1]}" if place else ""

    def gist(self, trial: Trial) -> tuple[str, str]:
        """The start of a trial's answer and of the reason for its grade."""
        return self.gists.get(trial_key(trial), ("", ""))


def write_transcripts(
    folder: Path,
    name: str,
    cases: Mapping[str, Case],
    splits: Mapping[str, Split],
    sides: Mapping[TrialKey, str],
    transcripts: Iterable[Transcript],
) -> Written:
    """Write transcripts/N.html and trials.jsonl. `sides` has the trials to write, each with the names of its sides."""
    written, pages = Written(), _Pages(folder / "transcripts", "transcripts.html", name)
    with (folder / "trials.jsonl").open("wb") as lines:
        for transcript in transcripts:
            trial, answer = transcript.trial, transcript.answer
            if (key := trial_key(trial)) not in sides or key in written.places:
                continue
            case, split = cases[trial.case_id], splits.get(trial.case_id)
            written.places[key] = pages.begin(len(answer.output) + sum(map(len, answer.files.values())))
            about = [sides[key], split, f"repeat {trial.repeat + 1}", "verdict trial" if split and trial.fresh else ""]
            pages.entries.append(_view(transcript, case, about, pages))
            shown, graded, reason, _ = trial_texts(transcript)
            written.gists[key] = preview(graded or shown, 80), preview(reason, 100)
            lines.write(_line(transcript, case, split, written.link(trial)))
    pages.write()
    return written


def _indented(turn: Turn) -> Turn:
    """Structured replies come as JSON on one line."""
    with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
        if turn.kind == "reply":
            return turn._replace(text=orjson.dumps(orjson.loads(turn.text), option=orjson.OPT_INDENT_2).decode())
    return turn


def write_calls(folder: Path, name: str, calls: Iterable[tuple[Role, str, Call]]) -> bool:
    """Write the proposer's and triage's calls to calls/N.html. Returns whether there were any."""
    pages = _Pages(folder / "calls", "calls.html", name)
    for role, label, call in calls:
        pages.begin()
        rows = pages.rows([_indented(turn) for turn in conversation([call])])
        pages.entries.append((f"{words(role)}: {label}" if label else words(role), usage([call]), rows))
    pages.write()
    return (folder / "calls").exists()
