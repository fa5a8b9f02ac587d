"""Approved fixes to cases. They sit in a file of their own, so the user's cases file is never rewritten."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ValidationError

from evalclimb.core.errors import BadInput
from evalclimb.core.files import CORRECTIONS, write_whole
from evalclimb.core.records import Case, Input
from evalclimb.core.settings.base import explain
from evalclimb.datasets.cases import content_id
from evalclimb.datasets.readers.rows import read_rows


class Correction(BaseModel, extra="forbid"):
    case: str
    was: str
    """The key of the case that it fixes. Once the user edits that case, the correction lapses."""
    input: Input
    expected: object = None
    reason: str = ""


def corrected(cases: Sequence[Case], folder: Path) -> list[Case]:
    path = folder / CORRECTIONS
    if not path.exists():
        return list(cases)
    by_id = {case.id: case for case in cases}
    for row in read_rows(path):
        try:
            fix = Correction.model_validate(row.data)
        except ValidationError as error:
            raise BadInput(f"{CORRECTIONS}, line {row.line}: {explain(error)} Mend or remove the line.") from None
        if (case := by_id.get(fix.case)) and case.key == fix.was:
            by_id[fix.case] = replace(case, input=fix.input, expected=fix.expected)
    seen = Counter[str]()
    for case in by_id.values():  # A reworded input may now equal another.
        key = content_id(case.input, case.files, case.attachments)
        by_id[case.id] = replace(case, copy=seen[key])
        seen[key] += 1
    return list(by_id.values())


def add_correction(folder: Path, correction: Correction) -> None:
    path = folder / CORRECTIONS
    rows = [*(row.data for row in (read_rows(path) if path.exists() else ())), correction.model_dump()]
    write_whole(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
