"""Files of outputs: the user's own scores for some, and a pairwise judge's frozen references."""

import json
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

from evalclimb.core.errors import BadInput
from evalclimb.core.files import LABELS_FILE, write_whole
from evalclimb.core.json_values import as_list, as_object
from evalclimb.core.messages.scenarios import ENDINGS
from evalclimb.core.messages.transcript import is_messages
from evalclimb.core.notices import notice
from evalclimb.core.records import Answer, Case, Conversation, Json
from evalclimb.core.text import as_text, plural, shorten
from evalclimb.datasets.readers.base import Row, column_key, known_id, text_of, version_of
from evalclimb.datasets.readers.rows import read_rows
from evalclimb.datasets.readers.values import tool_calls_of
from evalclimb.graders.validation.agreement import UserLabel, answer_key, calls_as_rows, calls_from_rows, outcome_key
from evalclimb.graders.validation.label_columns import ID, OUTPUT, SCORE, ScoreColumns


def _case_id(row: Row, ids: Container[str] = ()) -> str:
    if (found := row.get(*ID)) is None:
        raise row.error(f"there is no `id` to say which case this is. The columns are: {', '.join(row.data)}.")
    return known_id(found, ids)


def _output(row: Row, names: Sequence[str] = OUTPUT) -> str:
    if (found := row.get(*names)) is None and not any(column_key(key) in names for key in row.data):
        raise row.error(f"there is no `output` to say which answer is meant. The columns are: {', '.join(row.data)}.")
    return "" if found is None else as_text(found)


def _answer(row: Row) -> Answer:
    tool_calls, files = tool_calls_of(row), as_object(row.get("files") or {})
    if files is None or not all(isinstance(text, str) for text in files.values()):
        raise row.error("`files` must be an object of paths and their text.")
    try:
        sent = calls_from_rows(as_list(row.get("calls")))
    except (LookupError, TypeError, ValueError):
        raise row.error("`calls` must be a list of objects, each with `request` and `response`.") from None
    status = "refused" if row.get("refused") is True else "ok"
    return Answer(_output(row), status, tool_calls=tool_calls, files=files, calls=sent, conversation=_conversation(row))


def _conversation(row: Row) -> Conversation | None:
    """A `conversation` with no `ended` beside it is some other column of the user's."""
    said, ended = as_list(row.get("conversation")), as_text(row.get("ended"))
    if not said or ended not in ENDINGS:
        return None
    if not is_messages(said):
        raise row.error("`conversation` must be a list of messages, each with `role` and `content`.")
    return Conversation(tuple(said), ended)


def read_labels(
    path: Path, cases: Sequence[Case], metrics: Sequence[str] = (), open_metrics: bool = False
) -> tuple[list[UserLabel], list[str]]:
    """The user's scores, and the ids of those whose case is gone or rewritten. A later row corrects an earlier.

    `metrics` and `open_metrics` are as a grader has them.
    """
    by_id, by_input = {case.id: case for case in cases}, {case.input_key: case for case in cases}
    labels: dict[tuple[str, str, str | None], dict[str, UserLabel]] = {}
    orphans, unscored, columns = list[str](), 0, ScoreColumns(metrics, open_metrics)
    for row in read_rows(path, (*ID, *OUTPUT, *SCORE, *metrics)):
        if not (scores := columns.scores(row)):
            unscored += 1
            continue
        case_id, answer, key = _case_id(row, by_id), _answer(row), row.get("input_key")
        if not (case := by_input.get(as_text(key)) if key else by_id.get(case_id)):
            orphans.append(case_id)
            continue
        for metric, score in scores.items():
            alike = labels.setdefault((case.id, outcome_key(answer), metric), {})
            if answer.calls or answer.conversation or not alike:
                alike[answer_key(answer)] = UserLabel(case, answer, score, metric)
            else:  # A row that was typed by hand corrects those of a review, which keep their calls.
                alike |= {name: label._replace(score=score) for name, label in alike.items()}
    if unscored:
        notice(f"Left out of {path.name}: {plural(unscored, 'row')} with no score.", version_of(path))
    if unknown := ", ".join(f"`{shorten(name, 40)}`" for name in list(columns.unknown)[:10]):
        known = f"Its metrics are: {', '.join(metrics)}." if metrics else "It has no metrics."
        notice(f"Left out of {path.name}: {unknown}, which the grader does not give. {known}", version_of(path))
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
    if held := answer.conversation:
        state |= {"conversation": held.messages, "ended": held.ended}
    score = {1.0: "pass", 0.5: "tie", 0.0: "fail"}.get(label.score, label.score)
    row: Json = {"id": case.id, "output": answer.output, "score": score}
    row |= {"metric": label.metric} if label.metric else {}
    # The input's key keeps a label with its case when ids shift, and retires it when the input is rewritten.
    return row | {name: value for name, value in state.items() if value} | {"input_key": case.input_key}


def read_references(path: Path) -> dict[str, str]:
    references: dict[str, str] = {}
    for row in read_rows(path, (*ID, *OUTPUT, "reference")):
        case_id, output = _case_id(row), _output(row, ("reference", *OUTPUT))
        if references.setdefault(case_id, output) != output:
            raise row.error(f"case {case_id} has a second, different reference. Keep one.")
    if not references:
        raise BadInput(f"{path} has no rows. Each needs a case's `id` and its reference `output`.")
    return references
