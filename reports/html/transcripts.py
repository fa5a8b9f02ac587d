"""Transcript pages, their data for the list of cases, and trials.jsonl, written in one pass over the trials."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evalclimb.core.records import Call, Case, Role, Split, Transcript, Trial

from ..formats import preview, words
from ..views.case_data import NOT_STORED, Place, trial_texts
from ..views.cases.transcript import trial_view, usage
from ..views.sides import Side, TrialKey, trial_key
from ..views.turns import LONG_SHARED, Turn, conversation
from .data_files import json_bytes, write_data
from .render import write_page

PAGE_ENTRIES = 100
PAGE_CHARACTERS = 1_000_000
PAGES_A_FILE = 5
"""How many pages' answers share a data file. A search loads them all, and fewer files load faster."""


class _Pages:
    """Fills numbered pages one at a time, so that memory does not grow with the run."""

    def __init__(self, folder: Path, kind: str, name: str) -> None:
        self._folder, self._kind, self._name = folder, kind, name
        self._number, self._size = 1, 0
        self.entries: list[object] = []
        self.texts: list[object] = []
        """What the list of cases shows and searches of each entry, if the entries are trials."""
        self._texts_by_page: list[list[object]] = []
        self._shared: list[str] = []
        self._printed: dict[tuple[int, int], tuple[str, str]] = {}
        """The start of each long shared text and the link to it, by length and hash."""

    def begin(self, size: int = 0) -> Place:
        """Settle the next entry's page before its turns go through `share`. `size` counts its other text."""
        if len(self.entries) >= PAGE_ENTRIES or self._size >= PAGE_CHARACTERS:
            self.write(more=True)
        self._size += size
        return self._number, len(self.entries) + 1

    def share(self, turns: list[Turn]) -> list[Turn]:
        """The turns with a link in place of each long system prompt, which a report prints once."""
        for at, turn in enumerate(turns):
            if turn.kind == "shared" and len(turn.text) > LONG_SHARED:
                start, link = self._print_once(turn.text)
                turns[at] = Turn("shared", turn.label, start, link=link)
            else:
                self._size += len(turn.text) + len(turn.result)
        return turns

    def _print_once(self, text: str) -> tuple[str, str]:
        identity = len(text), hash(text)
        if identity not in self._printed:
            self._shared.append(text)
            self._size += len(text)
            self._printed[identity] = preview(text, 90), f"{self._number}.html#s{len(self._shared)}"
        return self._printed[identity]

    def write(self, more: bool = False) -> None:
        if not self.entries:
            return
        bodies: list[str] = []
        view = {"name": self._name, "page": self._number, "entries": self.entries, "shared": self._shared}
        path = self._folder / self._kind / f"{self._number}.html"
        write_page(path, f"{self._kind}.html", more=more, keep=bodies.append, **view)
        if self.texts:
            self._texts_by_page.append(self.texts)
            if len(self._texts_by_page) == PAGES_A_FILE or not more:
                write_data(self._folder, f"answers-{(self._number - 1) // PAGES_A_FILE + 1}", self._texts_by_page)
                self._texts_by_page = []
            write_data(self._folder, f"transcripts-{self._number}", {"trials": bodies, "shared": self._shared})
        self._number, self._size, self.entries, self.texts, self._shared = self._number + 1, 0, [], [], []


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
        return self.gists.get(trial_key(trial)) or (preview(trial.extracted or "", 80), NOT_STORED)


def _side_names(sides: Sequence[Side]) -> dict[TrialKey, str]:
    """The names of the sides that hold each trial. A side that is the only one goes unnamed."""
    names: dict[TrialKey, str] = {}
    for side in sides:
        for key in map(trial_key, side.trials):
            names[key] = f"{names[key]}, {side.name}" if names.get(key) else side.name if len(sides) > 1 else ""
    return names


def _borrowed(sides: Sequence[Side]) -> set[TrialKey]:
    """The trials that only borrowed sides hold."""
    found = {trial_key(one) for side in sides if side.borrowed for one in side.trials}
    return found and found - {trial_key(one) for side in sides if not side.borrowed for one in side.trials}


def write_transcripts(
    folder: Path,
    name: str,
    cases: Mapping[str, Case],
    splits: Mapping[str, Split],
    sides: Sequence[Side],
    transcripts: Iterable[Transcript],
) -> Written:
    """Write transcripts/N.html and trials.jsonl, with each trial of these sides once."""
    names, borrowed = _side_names(sides), _borrowed(sides)
    written, pages = Written(), _Pages(folder, "transcripts", name)
    with (folder / "trials.jsonl").open("wb") as lines:
        for transcript in transcripts:
            trial, answer = transcript.trial, transcript.answer
            if (key := trial_key(trial)) not in names or key in written.places:
                continue
            case, split = cases[trial.case_id], splits.get(trial.case_id)
            written.places[key] = pages.begin(len(answer.output) + sum(map(len, answer.files.values())))
            about = [names[key], split, f"repeat {trial.repeat + 1}", "verdict trial" if split and trial.fresh else ""]
            pages.entries.append(
                trial_view(transcript, case, " · ".join(filter(None, [*about, *case.tags])), pages.share)
            )
            pages.texts.append(texts := trial_texts(transcript))
            shown, graded, reason, _ = texts
            written.gists[key] = preview(graded or shown, 80), preview(reason, 100)
            if key not in borrowed:
                lines.write(_line(transcript, case, split, written.link(trial)))
    pages.write()
    return written


def write_calls(folder: Path, name: str, calls: Iterable[tuple[Role, str, Call]]) -> bool:
    """Write the proposer's and triage's calls to calls/N.html. Returns whether there were any."""
    pages = _Pages(folder, "calls", name)
    for role, label, call in calls:
        pages.begin()
        rows = pages.share(conversation([call]))
        pages.entries.append((f"{words(role)}: {label}" if label else words(role), usage([call]), rows))
    pages.write()
    return (folder / "calls").exists()
