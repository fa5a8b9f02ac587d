"""An app that is a file of outputs, recorded elsewhere."""

from collections import Counter, defaultdict
from functools import cached_property
from hashlib import file_digest
from pathlib import Path
from unicodedata import normalize

from evalclimb.apps.frozen import overlay_of
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.protocols import Model
from evalclimb.core.records import Answer, AppInput, Json
from evalclimb.core.settings.app import Recording
from evalclimb.core.settings.grader import each_grader
from evalclimb.core.text import as_text, plural
from evalclimb.datasets.readers.attachments import names_a_file
from evalclimb.datasets.readers.base import Row, column_key, known_id
from evalclimb.datasets.readers.rows import read_rows
from evalclimb.datasets.readers.values import TOOL_CALLS, structure, tool_calls_of

_OUTPUTS = ("output", "response", "completion", "prediction", "actual", "actual_output", "model_output", "reply")


class RecordedApp:
    def __init__(self, eval: Eval) -> None:
        assert eval.settings.app.recorded
        self._eval, self._source = eval, eval.settings.app.recorded
        self._path = overlay_of(eval).source(path := eval.folder / self._source.path) or path

    @cached_property
    def outputs(self) -> dict[str, list[Answer]]:
        """Each case's recorded outputs, in the file's order."""
        eval, source = self._eval, self._source
        grades_calls = any(one.reads_tool_calls for one in each_grader(eval.settings.grader))
        rows, column = _read(self._path, source, grades_calls)
        usual_inputs = [name for name in ("input", eval.settings.cases.input) if isinstance(name, str)]
        cases = {case.id: case for case in eval.cases}
        by_id, by_input = defaultdict[str, list[Answer]](list), defaultdict[str, list[Answer]](list)
        outdated: dict[str, Row] = {}
        for row in rows:
            value = row.get(column)
            output = Answer("" if value is None else as_text(value), tool_calls=tool_calls_of(row, grades_calls))
            given = row.get(source.input) if source.input else row.get(*usual_inputs)
            case = cases.get(known_id(row.get(source.id) if source.id else row.get("case_id", "id"), cases))
            if case and not names_a_file(given) and _differ(given, case.input):
                outdated[case.id] = row  # It was recorded before the case was changed.
            if case and outdated.get(case.id) is not row:
                by_id[case.id].append(output)
            elif given is not None:
                by_input[_key(given)].append(output)
        copies, seen = Counter(_key(case.input) for case in eval.cases), Counter[str]()
        for case in eval.cases:
            shared = by_input[key := _key(case.input)]
            by_id[case.id] += shared[seen[key] :: copies[key]] if len(shared) >= copies[key] else shared
            seen[key] += 1
        if missing := [case.id for case in eval.cases if not by_id[case.id]]:
            if row := outdated.get(missing[0]):
                raise row.error(f"its input is not that of case `{missing[0]}`. Record that case's output again.")
            raise BadInput(
                f"{source.path} has no output for {plural(len(missing), 'case')}, such as `{missing[0]}`. Each row "
                "needs its case's `id` or `input`. Name other columns with `recorded: {path: ..., id: ...}`."
            )
        return by_id

    @property
    def repeats(self) -> int:
        """How many outputs every case has. Any further repeat would only be a copy."""
        return min(map(len, self.outputs.values()), default=1)

    def fingerprint(self) -> str:
        """A hash of the file. Raises `BadInput` unless the file has an output for every case."""
        has_calls = any(answer.tool_calls for answers in self.outputs.values() for answer in answers)
        with self._path.open("rb") as file:
            digest = file_digest(file, "sha256").hexdigest()
        return fingerprint(digest, "tool_calls") if has_calls else digest  # A store may hold trials without them.

    async def answer(self, given: AppInput, model: Model) -> Answer:
        outputs = self.outputs[given.case_id]
        if given.repeat >= len(outputs):
            return Answer("", "error", f"The recording has only {plural(len(outputs), 'output')} for this case.")
        return outputs[given.repeat]

    async def close(self) -> None:
        return


def _read(path: Path, source: Recording, grades_calls: bool) -> tuple[list[Row], str]:
    """The rows, and the name of their output column."""
    named = [name for name in (source.id, source.input, source.output) if name]
    rows = list(read_rows(path, [*named, *_OUTPUTS]))
    if not rows:
        raise BadInput(f"{source.path} holds no rows. Each needs an `output`, and its case's `id` or `input`.")
    columns: Json = {column_key(name): name for row in rows for name in row.data}
    output = source.output or next((name for name in _OUTPUTS if name in columns), _OUTPUTS[0])
    for name in (*named, output):
        if column_key(name) not in columns:
            raise BadInput(
                f"{source.path} has no column `{name}`; it has: {', '.join(list(columns.values())[:12])}. "
                "Name the columns with `recorded: {path: ..., id: ..., input: ..., output: ...}`."
            )
    if grades_calls and "tool_calls" not in columns:
        raise BadInput(f"{source.path} has no column `tool_calls` for the `tool_call` grader. Add it, as {TOOL_CALLS}.")
    return rows, output


def _differ(recorded: object, given: object) -> bool:
    return isinstance(recorded, str) and isinstance(given, str) and _key(recorded).split() != _key(given).split()


def _key(given: object) -> str:
    """A key for matching inputs. A table holds an object as JSON text, and may have other line endings."""
    given = structure(given)
    return normalize("NFC", given).replace("\r\n", "\n").strip() if isinstance(given, str) else fingerprint(given)
