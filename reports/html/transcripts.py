"""Transcript pages and trials.jsonl, written in one pass over the trials."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import orjson

from evalclimb.core.records import Call, Role, Transcript, Trial
from evalclimb.core.text import as_text, clean, plural

from ..formats import duration, preview, words
from ..views.trials import ReportContext, outcome, standing
from ..views.turns import Turn, conversation, input_turns, played_turns, tool_call, usage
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

    def begin(self, size: int = 0) -> str:
        """Settle the next entry's page before its `rows` are made, and link to it. `size` counts its other text."""
        if len(self.entries) >= PAGE_ENTRIES or self._size >= PAGE_CHARACTERS:
            self.write(more=True)
        self._size += size
        return f"{self._folder.name}/{self._number}.html#t{len(self.entries) + 1}"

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


def _view(transcript: Transcript, context: ReportContext, pages: _Pages) -> tuple[object, ...]:
    """The values of one trial, in the order that transcripts.html unpacks them: that is faster than attributes."""
    trial, answer = transcript.trial, transcript.answer
    turns = conversation(transcript.calls) or [tool_call(call) for call in answer.tool_calls]
    case = context.cases[trial.case_id]
    asked = input_turns(case.input)
    folded = len(turns) > _FEW_TURNS
    stated = not folded and {turn.text for turn in asked} <= {turn.text for turn in turns}
    fold = folded and f"The conversation: {plural(len(turns), 'turn')}"
    if answer.conversation:
        asked, stated = played_turns(case.input, answer.conversation), False
        turns = turns if transcript.calls else []
        fold = turns and "What the app sent to its model"
    about = [context.variants.get(trial.variant), context.splits.get(case.id), f"repeat {trial.repeat + 1}"]
    if context.variants and trial.fresh:
        about.append("verdict trial")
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


def _line(transcript: Transcript, context: ReportContext, link: str) -> bytes:
    trial = transcript.trial
    case = context.cases[trial.case_id]
    record = {name: getattr(trial, name) for name in Trial.__slots__ if name != "zeroed"}
    record.update(
        score=trial.counted,
        side=context.splits.get(case.id),
        tags=case.tags,
        output=transcript.answer.output,
        expected=case.expected,
        reason=transcript.reason,
        metrics=dict(trial.metrics),
        reasons=dict(transcript.reasons),
        transcript=link,
    )
    try:
        return orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)
    except TypeError:  # An integer past 64 bits, or half a surrogate pair.
        return clean(json.dumps(record, ensure_ascii=False)).encode() + b"\n"


def write_transcripts(folder: Path, context: ReportContext, transcripts: Iterable[Transcript]) -> dict[str, str]:
    """Write transcripts/N.html and trials.jsonl. Returns each trial's link by its id. Links hold only numbers."""
    links: dict[str, str] = {}
    pages = _Pages(folder / "transcripts", "transcripts.html", context.name)
    with (folder / "trials.jsonl").open("wb") as lines:
        for transcript in transcripts:
            size = len(transcript.answer.output) + sum(map(len, transcript.answer.files.values()))
            link = links[transcript.trial.trial_id] = pages.begin(size)
            pages.entries.append(_view(transcript, context, pages))
            lines.write(_line(transcript, context, link))
    pages.write()
    return links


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
