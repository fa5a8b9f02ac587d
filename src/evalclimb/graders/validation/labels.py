"""Files of outputs: the user's own scores for some, and a pairwise judge's frozen references."""

import json
from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from unicodedata import normalize

from evalclimb.core.errors import BadInput
from evalclimb.core.files import LABELS_FILE, write_whole
from evalclimb.core.json_values import as_list, as_object
from evalclimb.core.notices import notice
from evalclimb.core.records import Answer, Case, Json
from evalclimb.core.text import as_text, plural, shorten
from evalclimb.datasets.readers.base import Row, column_key, known_id, text_of, version_of
from evalclimb.datasets.readers.rows import read_rows
from evalclimb.datasets.readers.values import NO, YES, tool_calls_of
from evalclimb.graders.validation.agreement import UserLabel, answer_key, calls_as_rows, calls_from_rows, outcome_key

_ID = ("case_id", "id", "case")
_OUTPUT = ("output", "answer", "response", "completion")
_SCORE = ("score", "label", "human", "human_score", "human_label", "pass", "passed", "correct", "verdict", "grade")
_WORDS = {
    **dict.fromkeys((*YES, "pass", "passed", "correct", "right", "good", "ok", "win", "✓", "✅"), 1.0),
    **dict.fromkeys((*NO, "fail", "failed", "incorrect", "wrong", "bad", "loss", "✗", "❌"), 0.0),
    "tie": 0.5,
}


def _case_id(row: Row, ids: Container[str] = ()) -> str:
    if (found := row.get(*_ID)) is None:
        raise row.error(f"there is no `id` to say which case this is. The columns are: {', '.join(row.data)}.")
    return known_id(found, ids)


def _output(row: Row, names: Sequence[str] = _OUTPUT) -> str:
    if (found := row.get(*names)) is None and not any(column_key(key) in names for key in row.data):
        raise row.error(f"there is no `output` to say which answer is meant. The columns are: {', '.join(row.data)}.")
    return "" if found is None else as_text(found)


def _score(row: Row) -> float | None:
    """The row's score, or None if it has not been scored yet."""
    if (value := row.get(*_SCORE)) is None and not any(column_key(key) in _SCORE for key in row.data):
        raise row.error(f"there is no `score` to say pass or fail. The columns are: {', '.join(row.data)}.")
    text = normalize("NFKC", "" if value is None else as_text(value)).strip().rstrip(".").casefold()
    if text in ("", "n/a", "nan"):
        return None
    try:
        number = text.replace(",", ".").removesuffix("%")
        score = _WORDS[text] if text in _WORDS else float(number) / (100 if text.endswith("%") else 1)
    except ValueError:
        score = -1
    if not 0 <= score <= 1:
        raise row.error(f"`{shorten(text, 40)}` is not a score. Write pass or fail, or a number from 0 to 1.")
    return score


def _answer(row: Row) -> Answer:
    tool_calls, files = tool_calls_of(row), as_object(row.get("files") or {})
    if files is None or not all(isinstance(text, str) for text in files.values()):
        raise row.error("`files` must be an object of paths and their text.")
    try:
        sent = calls_from_rows(as_list(row.get("calls")))
    except (LookupError, TypeError, ValueError):
        raise row.error("`calls` must be a list of objects, each with `request` and `response`.") from None
    status = "refused" if row.get("refused") is True else "ok"
    return Answer(_output(row), status, tool_calls=tool_calls, files=files, calls=sent)


def read_labels(path: Path, cases: Sequence[Case]) -> tuple[list[UserLabel], list[str]]:
    """The user's scores, and the ids of those whose case is gone or rewritten. A later row corrects an earlier."""
    by_id, by_input = {case.id: case for case in cases}, {case.input_key: case for case in cases}
    labels: dict[tuple[str, str], dict[str, UserLabel]] = {}
    orphans, unscored = list[str](), 0
    for row in read_rows(path, (*_ID, *_OUTPUT, *_SCORE)):
        if (score := _score(row)) is None:
            unscored += 1
            continue
        case_id, answer, key = _case_id(row, by_id), _answer(row), row.get("input_key")
        if case := by_input.get(as_text(key)) if key else by_id.get(case_id):
            alike = labels.setdefault((case.id, outcome_key(answer)), {})
            if answer.calls or not alike:
                alike[answer_key(answer)] = UserLabel(case, answer, score)
            else:  # A row that was typed by hand corrects those of a review, which keep their calls.
                alike |= {name: label._replace(score=score) for name, label in alike.items()}
        else:
            orphans.append(case_id)
    if unscored:
        notice(f"Left out of {path.name}: {plural(unscored, 'row')} with no score.", version_of(path))
    return [label for alike in labels.values() for label in alike.values()], orphans


def add_labels(folder: Path, labels: Iterable[UserLabel]) -> Path:
    """Keep the user's scores beside `eval.yaml`, where every later version of the grader is checked against them."""
    path = folder / LABELS_FILE
    lines = [json.dumps(_row(label), ensure_ascii=False) + "\n" for label in labels]
    if lines:
        text = text_of(path) if path.exists() else ""
        if text and not path.read_bytes().endswith(text.encode()):  # An editor saved it in another encoding.
            write_whole(path, text)
        unended = text[-1:] not in ("", "\n")
        with path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write("\n" * unended + "".join(lines))
    return path


def _row(label: UserLabel) -> Json:
    case, answer = label.case, label.answer
    state: Json = {"tool_calls": answer.tool_calls, "files": dict(answer.files)}
    state |= {"refused": answer.status == "refused", "calls": calls_as_rows(answer.calls)}
    score = {1.0: "pass", 0.5: "tie", 0.0: "fail"}.get(label.score, label.score)
    row: Json = {"id": case.id, "output": answer.output, "score": score}
    # The input's key keeps a label with its case when ids shift, and retires it when the input is rewritten.
    return row | {name: value for name, value in state.items() if value} | {"input_key": case.input_key}


def read_references(path: Path) -> dict[str, str]:
    references: dict[str, str] = {}
    for row in read_rows(path, (*_ID, *_OUTPUT, "reference")):
        case_id, output = _case_id(row), _output(row, ("reference", *_OUTPUT))
        if references.setdefault(case_id, output) != output:
            raise row.error(f"case {case_id} has a second, different reference. Keep one.")
    if not references:
        raise BadInput(f"{path} has no rows. Each needs a case's `id` and its reference `output`.")
    return references
