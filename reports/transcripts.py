"""Transcript pages and trials.jsonl, written in one pass over the trials."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

import orjson

from ..core.records import Call, Case, Result, Role, Side, Transcript
from ..core.text import as_text, clean, plural
from .formats import duration, percent, preview, words
from .render import write_page
from .turns import Turn, conversation, input_turns, tool_call, usage

PAGE_ENTRIES = 100
PAGE_CHARACTERS = 1_000_000
_SHORT = 200
"""A system prompt longer than this is printed once on a page, and linked to."""
_FEW_TURNS = 8

Key = tuple[str, str, int, bool]
Row = tuple[str, str, str, int]
"""A turn's kind, label and text, and the number of the shared text that it stands for, or 0."""

UNSCORED = {"truncated": "Cut off", "timeout": "Timed out", "error": "Error", "grader_error": "Grader error"}


def key(result: Result) -> Key:
    return result.case_id, result.variant, result.repeat, result.fresh


def outcome(result: Result) -> tuple[str, str]:
    """A trial's tone and its result in a word or two. A trial without a score is neither a pass nor a fail."""
    score = result.score
    if score is None:
        return "plain", UNSCORED.get(result.status, "Not graded")
    tone, word = ("good", "Pass") if score >= 1 else ("bad", "Fail") if score <= 0 else ("warn", percent(score, 0))
    return tone, f"{word}, refused" if result.status == "refused" else word


class Context(NamedTuple):
    """What a report knows about its trials besides their transcripts."""

    name: str
    cases: Mapping[str, Case]
    sides: Mapping[str, Side]
    variants: Mapping[str, str]
    """What to call each variant of a climb."""


class _Entry(Protocol):
    @property
    def turns(self) -> list[Turn]: ...
    @property
    def size(self) -> int: ...


class _Trial(NamedTuple):
    transcript: Transcript
    turns: list[Turn]
    judge_turns: list[Turn]
    size: int


class _Proposal(NamedTuple):
    title: str
    usage: str
    turns: list[Turn]
    size: int


_E = TypeVar("_E", bound=_Entry)


def _pages(entries: Iterable[_E]) -> Iterator[tuple[int, list[_E], bool]]:
    """Each page's number and entries, and whether another follows."""
    page: list[_E] = []
    number, size = 1, 0
    for entry in entries:
        if len(page) >= PAGE_ENTRIES or size >= PAGE_CHARACTERS:
            yield number, page, True
            number, page, size = number + 1, [], 0
        page.append(entry)
        size += entry.size
    if page:
        yield number, page, False


def _size(turns: list[Turn]) -> int:
    return sum([len(turn.text) for turn in turns])


def _rows(turns: list[Turn], shared: dict[str, tuple[int, str]]) -> list[Row]:
    rows: list[Row] = []
    for kind, label, text in turns:
        if kind == "shared" and len(text) > _SHORT:
            number, start = shared.get(text) or shared.setdefault(text, (len(shared) + 1, preview(text, 90)))
            rows.append((kind, label, start, number))
        else:
            rows.append((kind, label, text, 0))
    return rows


def _read(transcript: Transcript) -> _Trial:
    answer = transcript.answer
    turns = conversation(transcript.calls) or [tool_call(call) for call in answer.tool_calls]
    judge_turns = conversation(transcript.judge_calls)
    size = _size(turns) + _size(judge_turns) + len(answer.output) + sum(map(len, answer.files.values()))
    return _Trial(transcript, turns, judge_turns, size)


def _view(trial: _Trial, context: Context, shared: dict[str, tuple[int, str]]) -> tuple[object, ...]:
    """The values of one trial, in the order that transcripts.html unpacks them: that is faster than attributes."""
    transcript, turns, judge_turns, _ = trial
    result, answer = transcript.result, transcript.answer
    case = context.cases[result.case_id]
    asked = input_turns(case.input)
    folded = len(turns) > _FEW_TURNS
    stated = not folded and {turn.text for turn in asked} <= {turn.text for turn in turns}
    about = [context.variants.get(result.variant), context.sides.get(case.id), f"repeat {result.repeat + 1}"]
    if context.variants and result.fresh:
        about.append("verdict trial")
    notes = [
        ("Graded part", result.extracted if result.extracted != answer.output else None),
        ("Grader", transcript.reason),
        ("Error", result.error or answer.error),
        ("Why hard", case.why_hard),
    ]
    return (
        case.id,
        *outcome(result),
        " · ".join(filter(None, [*about, *case.tags])),
        [] if stated else _rows(asked, shared),
        _rows(turns, shared),
        folded and plural(len(turns), "turn"),
        answer.output,
        None if case.expected is None else as_text(case.expected),
        [note for note in notes if note[1]],
        answer.files,
        _rows(judge_turns, shared),
        transcript.judge_calls and usage(transcript.judge_calls),
        usage(transcript.calls) if transcript.calls else duration(result.seconds),
    )


def _line(transcript: Transcript, context: Context, link: str) -> bytes:
    result = transcript.result
    case = context.cases[result.case_id]
    record = {name: getattr(result, name) for name in Result.__slots__}
    record.update(
        side=context.sides.get(case.id),
        tags=case.tags,
        output=transcript.answer.output,
        expected=case.expected,
        reason=transcript.reason,
        transcript=link,
    )
    try:
        return orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)
    except TypeError:  # An integer past 64 bits, or half a surrogate pair.
        return clean(json.dumps(record, ensure_ascii=False)).encode() + b"\n"


def write_transcripts(folder: Path, context: Context, transcripts: Iterable[Transcript]) -> dict[Key, str]:
    """Write transcripts/N.html and trials.jsonl. Returns each trial's link, which holds only numbers."""
    links: dict[Key, str] = {}
    with (folder / "trials.jsonl").open("wb") as lines:
        for number, page, more in _pages(map(_read, transcripts)):
            name = f"transcripts/{number}.html"
            for position, trial in enumerate(page, 1):
                link = links[key(trial.transcript.result)] = f"{name}#t{position}"
                lines.write(_line(trial.transcript, context, link))
            shared: dict[str, tuple[int, str]] = {}
            trials = [_view(trial, context, shared) for trial in page]
            write_page(
                folder / name,
                "transcripts.html",
                name=context.name,
                page=number,
                more=more,
                trials=trials,
                shared=shared,
            )
    return links


def write_calls(folder: Path, name: str, calls: Iterable[tuple[Role, str, Call]]) -> bool:
    """Write the proposer's and triage's calls to calls/N.html. Returns whether there were any."""

    def read(role: Role, label: str, call: Call) -> _Proposal:
        turns = conversation([call])
        return _Proposal(f"{words(role)}: {label}" if label else words(role), usage([call]), turns, _size(turns))

    number = 0
    for number, page, more in _pages(read(*entry) for entry in calls):
        shared: dict[str, tuple[int, str]] = {}
        entries = [(entry.title, entry.usage, _rows(entry.turns, shared)) for entry in page]
        path = folder / "calls" / f"{number}.html"
        write_page(path, "calls.html", name=name, page=number, more=more, calls=entries, shared=shared)
    return number > 0
