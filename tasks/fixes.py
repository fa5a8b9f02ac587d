"""Fixes to cases and graders that triage proposes. None is made without the user's approval."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

from pydantic import ValidationError

from ..adapters.graders import build_grader
from ..adapters.proposers.triage import Diagnosis
from ..adapters.settings_file import edit_settings, parse_settings
from ..core.errors import BadInput
from ..core.records import Json
from ..core.results import Finding
from ..core.text import as_text
from ..storage.files import write_whole
from ..storage.runs import save_sides
from .corrections import Correction, add_correction
from .session import Session
from .watcher import confirm, watcher

Fix = tuple[str, Callable[[], None]]
"""The exact change in words, and the function that makes it."""


def offer_fix(session: Session, diagnosis: Diagnosis, approve: bool, yes: bool) -> Finding:
    finding = Finding(
        case_id=diagnosis.case_id, cause=diagnosis.cause, reason=diagnosis.reason, fix=diagnosis.fix or None
    )
    if diagnosis.cause not in ("ambiguous_case", "grader_error"):
        return finding
    fixes = [fix for fix in (_case_fix(session, diagnosis), _grader_fix(session, diagnosis)) if fix]
    if not fixes:
        return finding
    said = " ".join([diagnosis.fix, *(words for words, _ in fixes)]).strip()
    question = f"Train case {diagnosis.case_id}: {diagnosis.reason}\n{said}\nMake this fix?"
    if approved := approve or (watcher().attended and confirm(question, "--approve-fixes", False, yes)):
        for _, make in fixes:
            make()
    else:
        watcher().say(
            f"Triage proposes a fix for case {diagnosis.case_id}. The report has it; --approve-fixes makes it."
        )
    return finding.model_copy(update={"fix": said, "approved": approved})


def _case_fix(session: Session, diagnosis: Diagnosis) -> Fix | None:
    case = next(case for case in session.cases if case.id == diagnosis.case_id)

    def parsed(text: str, old: Any) -> Any:
        return old if not text else text if old is None or isinstance(old, str) else json.loads(text)

    try:
        new = replace(
            case, input=parsed(diagnosis.new_input, case.input), expected=parsed(diagnosis.new_expected, case.expected)
        )
        correction = Correction(
            case=case.id, was=case.key, input=new.input, expected=new.expected, reason=diagnosis.reason
        )
        build_grader(replace(session.eval, cases=tuple(new if other is case else other for other in session.cases)))
    except (ValueError, ValidationError, BadInput):
        return None
    if new.key == case.key or type(new.input) is not type(case.input):
        return None

    def make() -> None:
        save_sides(session.store, {new.input_key: "train"})  # It has been read, so it can never be held out.
        add_correction(session.eval.folder, correction)

    parts = (("input", case.input, new.input), ("expected answer", case.expected, new.expected))
    return " ".join(f"New {name}: `{as_text(now)}`." for name, was, now in parts if was != now), make


def _grader_fix(session: Session, diagnosis: Diagnosis) -> Fix | None:
    path, old, new = session.eval.path, diagnosis.grader_find, diagnosis.grader_replace
    places: list[tuple[Any, Any]] = []

    def find(parent: Any, key: Any) -> None:
        value = parent[key]
        if isinstance(value, str) and old in value and key not in ("type", "model"):
            places.append((parent, key))
        elif isinstance(value, dict | list):
            for inner in cast("list[Any]", range(len(value)) if isinstance(value, list) else value):  # pyright: ignore
                # What a grader runs is never a model's to change.
                if inner not in ("command", "function", "python"):
                    find(value, inner)

    def change(data: Json) -> None:
        find(data, "grader")
        for parent, key in places[:1]:
            parent[key] = parent[key].replace(old, new)

    if not old:
        return None
    text = edit_settings(path.read_bytes().decode(), change)
    try:
        build_grader(replace(session.eval, settings=parse_settings(text, path.name)))
    except BadInput:
        return None
    return (f"In the grader, `{old}` becomes `{new}`.", lambda: write_whole(path, text)) if len(places) == 1 else None
