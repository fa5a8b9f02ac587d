"""Lays out what a proposer may look up, and writes a train case with its transcripts as text."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from evalclimb.core.evidence import Library, LibraryEntry
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.messages.content import plain, without_base64
from evalclimb.core.messages.scenarios import ENDINGS
from evalclimb.core.messages.transcript import seen_messages
from evalclimb.core.records import Case, Json, Transcript, Trial
from evalclimb.core.text import as_text, plural

_LOADED_AT_ONCE = 250
_SHORTEST_POINTED_TO = 200
_PREVIEW, _LABEL_CHARS = 120, 12


class CaseFile(NamedTuple):
    """A train case, and one version's trials of it."""

    case: Case
    trials: Sequence[Trial]
    files: Mapping[str, str]
    """That version's files."""
    note: str = ""
    """What the reader must know, such as which version it is."""
    output: str = ""
    """The worst trial's, where it is at hand without loading a transcript."""


class LibraryBuilder:
    def __init__(self, transcripts: Callable[[Sequence[Trial]], Iterable[Transcript]]) -> None:
        self._transcripts = transcripts
        self._entries: dict[str, LibraryEntry] = {}
        self._texts: dict[str, str] = {}
        self._cases: dict[str, CaseFile] = {}

    def add_text(self, path: str, text: str, name: str | None = None, note: str = "") -> None:
        self._texts[path] = text
        self._entries[path] = LibraryEntry(plural(len(text), "character") + note, None, name)

    def add_files(self, folder: str, home: Path, texts: Mapping[str, str], editable: Iterable[str] = ()) -> None:
        """The names start from `home`, and may lead out of it. Their paths start from the folder that holds all."""
        places, editable = {name: Path(os.path.normpath(home / name)) for name in texts}, set(editable)
        top = os.path.commonpath([home, *places.values()])
        for name, place in places.items():
            note = f", editable as {name}" * (name in editable)
            self.add_text(f"{folder}/{place.relative_to(top).as_posix()}", texts[name], name, note)

    def add_case(self, folder: str, one: CaseFile) -> None:
        name = quote(one.case.id, safe="")
        path = f"{folder}/{name if len(name) <= 100 else name[:80] + fingerprint(name)}.md"
        self._cases[path] = one
        self._entries[path] = LibraryEntry(_summary(one), one.case.id, one.case.id)

    def build(self) -> Library:
        return Library(self._entries, self._load)

    def _load(self, paths: Sequence[str]) -> Iterator[tuple[str, str]]:
        for start in range(0, len(paths), _LOADED_AT_ONCE):
            some = paths[start : start + _LOADED_AT_ONCE]
            trials = {t.trial_id: t for path in some if path in self._cases for t in self._cases[path].trials}
            found = {one.trial.trial_id: one for one in self._transcripts([*trials.values()])} if trials else {}
            for path in some:
                one = self._cases.get(path)
                yield path, case_text(one, [found[t.trial_id] for t in one.trials]) if one else self._texts[path]


def _summary(one: CaseFile) -> str:
    def start(value: object, length: int) -> str:
        text = " ".join(as_text(without_base64(value))[: 2 * length].split())
        return text if len(text) <= length else f"{text[:length]}..."

    worst = min(one.trials, key=lambda trial: trial.counted or 0)
    parts = {
        "input": start(one.case.input, _PREVIEW),
        "expected": one.case.expected is not None and start(one.case.expected, _PREVIEW // 2),
        "got": worst.counted != 1 and start(worst.extracted or one.output, _PREVIEW // 2),
        "score": f"{sum(trial.counted or 0 for trial in one.trials) / len(one.trials):.2g}",
    }
    parts["metrics"] = ", ".join(f"{name} {value:.2g}" for name, value in worst.metrics.items())[: 2 * _PREVIEW]
    return " | ".join(f"{name}: {text}" for name, text in parts.items() if text)


def case_text(one: CaseFile, transcripts: Sequence[Transcript]) -> str:
    """The case and its attempts, worst first. What an attempt has in common with the first is not given again."""
    case = one.case
    facts = {"Tags": ", ".join(case.tags), "Why it is hard": case.why_hard}
    facts["Attachments"] = ", ".join(attachment.name for attachment in case.attachments)
    parts = [f"# Case {case.id}", one.note, *(f"{name}: {fact}" for name, fact in facts.items() if fact)]
    parts += ["## Input", _text(case.input), *(f"## Starting file {n}\n\n{text}" for n, text in case.files.items())]
    parts += ["## Expected", _text(case.expected)] * (case.expected is not None)
    first: list[str] = []
    for number, transcript in enumerate(sorted(transcripts, key=lambda t: (t.trial.counted or 0, t.trial.repeat)), 1):
        trial, steps = transcript.trial, [*_steps(transcript, one)]
        same = len(os.path.commonprefix([first, steps]))  # noqa: RUF071 - these are lists of steps, and no paths
        parts.append(f"## Attempt {number}: score {trial.counted or 0:.2g}, status {trial.status}")
        parts += [trial.error or own_reason(transcript), _metric_lines(transcript)]
        parts.append(f"(It starts with the same {plural(same, 'step')}.)" * bool(same))
        parts += steps[same:]
        first = first or steps
    return "\n\n".join(filter(None, parts)) + "\n"


def own_reason(transcript: Transcript) -> str:
    """The grader's reason, unless it only strings together those of the metrics, with their names and figures."""
    quoted = sum(len(one) for one in transcript.reasons.values() if one in transcript.reason)
    labels = sum(len(name) + _LABEL_CHARS for name in transcript.trial.metrics)
    return "" if quoted and len(transcript.reason) <= quoted + labels else transcript.reason


def _metric_lines(transcript: Transcript) -> str:
    return "\n".join(
        f"- Metric {name}: {value:.2g}. {transcript.reasons.get(name, '')}".rstrip()
        for name, value in transcript.trial.metrics.items()
    )


def _steps(transcript: Transcript, one: CaseFile) -> Iterator[str]:
    answer, messages = transcript.answer, seen_messages(transcript.answer)
    calls = defaultdict[object, int](lambda: len(calls) + 1)
    if held := answer.conversation:
        for one_said in held.messages:
            speaker = "the simulated user" if one_said["role"] == "user" else "the app"
            yield f"### {speaker} says\n\n{_text(one_said['content'])}"
        yield f"### the end\n\nIt ended because {ENDINGS[held.ended]}. What follows is what the app did meanwhile."
    for message in messages:
        for block in message.content:
            text = _pointing_to(one.files, plain([block])) if message.role == "system" else plain([block])
            yield f"### {_heading(message.role, block, calls)}\n\n{text}"
    if not calls:  # The app's own account of its tools, where no call to a model shows them.
        yield from (f"### tool call\n\n{_text(call)}" for call in answer.tool_calls)
    if not messages or messages[-1].said.strip() != answer.output.strip():
        yield f"### the app's output\n\n{_text(answer.output)}"
    changed = {name: text for name, text in answer.files.items() if one.case.files.get(name) != text}
    yield from (f"### file {name} at the end\n\n{text}" for name, text in changed.items())


def _heading(role: str, block: Json, calls: defaultdict[object, int]) -> str:
    if str(block.get("type")).endswith("tool_use"):
        return f"tool call {calls[str(block.get('id'))]}"
    if "tool_use_id" in block:
        return f"tool {'error' if block.get('is_error') else 'result'} {calls[str(block['tool_use_id'])]}"
    return "tool definitions" if block.get("type") == "tools" else role


def _pointing_to(files: Mapping[str, str], system: str) -> str:
    """A system prompt without the app's files, whose words would otherwise match in a search of any transcript."""
    for name, text in files.items():
        if len(text := text.strip()) >= _SHORTEST_POINTED_TO:
            system = system.replace(text, f"(the text of {name})")
    return system


def _text(value: object) -> str:
    return as_text(without_base64(value))
