"""Fixes to cases and graders that triage proposes. None is made without the user's approval."""

import json
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, cast

from pydantic import ValidationError

from evalclimb.climb.proposers.briefing import FIELD_CHARS
from evalclimb.climb.proposers.triage import Diagnosis
from evalclimb.climb.search.design import Rules
from evalclimb.climb.targets import with_targets
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.files import write_whole
from evalclimb.core.records import Case, Json
from evalclimb.core.results import Finding
from evalclimb.core.text import as_text
from evalclimb.corrections import CORRECTIONS, Correction, add_correction, corrected
from evalclimb.graders import build_grader
from evalclimb.settings_file import edit_settings, parse_settings, read_settings, settings_text

from ...reports.formats import preview
from ...storage.runs import save_splits
from ..interview.retention import keep_with_the_cases
from ..runtime.run import OpenRun
from ..runtime.runner import Subject

_WORDING = ("claims", "context", "criteria", "text", "never", "pattern", "after", "labels")
"""The settings that a fix may touch. A grader's type, model, files and code are never a model's to change."""
_QUOTED = 800
_FAULTS = {"ambiguous_case": "is ambiguous", "grader_error": "is graded wrongly"}


class _Reworded(NamedTuple):
    settings_text: str
    before: str
    after: str


class Fixes:
    """One triage's fixes. Nothing is written before `make`, so a run that is stopped at a question resumes."""

    def __init__(self, run: OpenRun, approve: bool, yes: bool, declined: Collection[Diagnosis] = ()) -> None:
        self._run, self._approve, self._yes = run, approve, yes
        self._answers = {_change(diagnosis): False for diagnosis in declined if not approve}
        self._cases: list[tuple[Case, Correction]] = []
        self._grader: dict[str, Diagnosis] = {}
        """By the grader's value that each one rewords."""
        self.open: list[Diagnosis] = []
        """Those with a fix that could be made, and was not approved."""

    def offer(self, diagnosis: Diagnosis) -> Finding:
        """Several cases may call for the same fix to the grader, which is asked about and made once."""
        finding = Finding(**diagnosis.model_dump(include={"case_id", "cause", "reason"}), fix=diagnosis.fix or None)
        if diagnosis.cause not in _FAULTS:
            return finding
        old = next(case for case in self._run.eval.cases if case.id == diagnosis.case_id)
        new, grader = _fixed_case(self._run.eval, old, diagnosis), _reworded(self._run.eval, diagnosis)
        if grader and (rival := self._grader.get(grader.before)) and _wording(rival) != _wording(diagnosis):
            grader = None
        changes = [("The grader of all cases", grader.before, grader.after)] if grader else []
        if new:
            changes += [("The input", old.input, new.input), ("The expected answer", old.expected, new.expected)]
        if not changes:
            return finding
        lines = [f"{name}, before: {as_text(was)}\nAfter: {as_text(now)}" for name, was, now in changes if was != now]
        said = "\n".join(filter(None, [diagnosis.fix, *lines]))
        if not (approved := self._ask(diagnosis, said, self._facts(old, bool(new), bool(grader)))):
            self.open.append(diagnosis)
        if approved and grader:
            self._grader[grader.before] = diagnosis
        if approved and new:
            fix = Correction(case=old.id, was=old.key, input=new.input, expected=new.expected, reason=diagnosis.reason)
            self._cases.append((new, fix))
        return finding.model_copy(update={"fix": said, "approved": approved})

    def make(self) -> Subject:
        """Write the approved fixes. Returns what the run measures from here on."""
        eval, subject = self._run.eval, self._run.subject
        if self._cases:
            keep_with_the_cases(eval, CORRECTIONS)
        for case, correction in self._cases:
            save_splits(self._run.store, {case.input_key: "train"})  # It has been read, so it can never be held out.
            add_correction(eval.folder, correction)
        for diagnosis in self._grader.values():
            if reworded := _reworded(eval, diagnosis):
                write_whole(eval.path.resolve(), reworded.settings_text)
        if self._grader:
            eval = eval.changed(settings=eval.settings.model_copy(update={"grader": read_settings(eval.path).grader}))
        eval = eval.changed(cases=tuple(corrected(eval.cases, eval.folder)))
        return subject._replace(eval=eval, grader=build_grader(eval))

    def _ask(self, diagnosis: Diagnosis, said: str, facts: list[str]) -> bool:
        if (change := _change(diagnosis)) not in self._answers:
            text = f"\nTrain case {diagnosis.case_id} {_FAULTS[diagnosis.cause]}. {diagnosis.reason}\n{said}\n"
            if self._approve or self._yes or not self._run.console.attended:
                self._answers[change] = self._approve
                self._run.console.say(text + ("Approved by --approve-fixes.\n" if self._approve else "Not approved.\n"))
            else:
                question = f"{text}Make this fix?"
                self._answers[change] = self._run.console.confirm(question, "--approve-fixes", False, facts=facts)
        return self._answers[change]

    def _facts(self, case: Case, fixes_case: bool, fixes_grader: bool) -> list[str]:
        """What a fix must be judged by. The case is in train, so it may be quoted."""
        files = " and ".join([CORRECTIONS] * fixes_case + [self._run.eval.path.name] * fixes_grader)
        expected = [] if case.expected is None else [f"Its expected answer: {preview(as_text(case.expected), _QUOTED)}"]
        return [
            f"Yes writes the fix to {files}, and grades every variant again. No leaves the eval as it is.",
            self._run.context.spending(),
            f"The input of {case.id}: {preview(as_text(case.input), _QUOTED)}",
            *expected,
        ]


def _wording(diagnosis: Diagnosis) -> tuple[str, str]:
    return diagnosis.grader_find, diagnosis.grader_replace


def _change(diagnosis: Diagnosis) -> tuple[str, ...]:
    own = (diagnosis.new_input, diagnosis.new_expected)
    return (*_wording(diagnosis), *((diagnosis.case_id, *own) if any(own) else ()))


def _fixed_case(eval: Eval, case: Case, diagnosis: Diagnosis) -> Case | None:
    def parsed(text: str, old: Any) -> Any:
        if text and len(as_text(old)) > FIELD_CHARS:
            raise ValueError("Triage saw only a part of it.")
        return old if not text else text if old is None or isinstance(old, str) else json.loads(text)

    try:
        new = replace(
            case, input=parsed(diagnosis.new_input, case.input), expected=parsed(diagnosis.new_expected, case.expected)
        )
        if new.key == case.key or type(new.input) is not type(case.input):
            return None
        build_grader(eval.changed(cases=tuple(new if other is case else other for other in eval.cases)))
    except (ValueError, ValidationError, BadInput):
        return None
    return new


def _texts(parent: Any, key: Any, wording: bool = False) -> Iterator[tuple[Any, Any]]:
    """Where the grader's wording stands, each as a container and a key."""
    value: Any = parent[key]
    if isinstance(value, list):
        for index in range(len(cast("list[Any]", value))):
            yield from _texts(value, index, wording)
    elif isinstance(value, dict):
        for name in cast("Json", value):
            if not (wording or isinstance(cast("Json", value).get("type"), str)):  # Graders under their names.
                yield from _texts(value, name)
            elif name in _WORDING or (wording and key == "claims"):
                yield from _texts(value, name, True)
    elif isinstance(value, str) and wording:
        yield parent, key


def _reworded(eval: Eval, diagnosis: Diagnosis) -> _Reworded | None:
    """None unless the text occurs just once, and the changed grader still works and gives the climb's metrics."""
    path, (old, new) = eval.path, _wording(diagnosis)
    found: list[tuple[str, str]] = []

    def change(data: Json) -> None:
        for parent, key in list(_texts(data, "grader")):
            if count := parent[key].count(old):
                found.extend([(str(parent[key]), str(parent[key]).replace(old, new))] * count)
                parent[key] = parent[key].replace(old, new)

    if not old or old == new or not eval.has_file:
        return None
    try:
        parse_settings(text := settings_text(path), path.name)  # The user may be in the middle of an edit.
        text = edit_settings(text, change)
        grader = build_grader(eval.changed(settings=parse_settings(text, path.name)))
        with_targets(Rules(), eval.settings.hillclimb, grader)  # A claim with no name is named after its wording.
    except BadInput:
        return None
    return _Reworded(text, *found[0]) if len(found) == 1 else None
