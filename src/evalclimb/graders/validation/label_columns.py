"""The scores in one row of a file of labels: for the whole answer, and for each metric."""

from collections import Counter
from collections.abc import Sequence
from unicodedata import normalize

from evalclimb.core.json_values import as_object
from evalclimb.core.text import as_text, shorten
from evalclimb.datasets.readers.base import Row, column_key
from evalclimb.datasets.readers.values import NO, YES

ID = ("case_id", "id", "case")
OUTPUT = ("output", "answer", "response", "completion")
SCORE = ("score", "label", "human", "human_score", "human_label", "pass", "passed", "correct", "verdict", "grade")
_METRIC = ("metric", "metric_name", "criterion")
_OBJECTS = ("metrics", "scores", "labels", *SCORE)
_NEVER_METRICS = (*ID, *_METRIC, "score", "input", "expected", "input_key", "tool_calls", "files", "calls", "refused")
_HEADINGS = ("human_{}", "{}_human", "{}_label", "{}_correct", "{}_ok", "{}_pass", "{}", "{}?", "{}_score")
"""How a metric's column may be headed. Of several in one file, the first is taken for the user's own."""
_WORDS = {
    **dict.fromkeys((*YES, "pass", "passed", "correct", "right", "good", "ok", "win", "✓", "✅"), 1.0),
    **dict.fromkeys((*NO, "fail", "failed", "incorrect", "wrong", "bad", "loss", "✗", "❌"), 0.0),
    "tie": 0.5,
}
_BLANK = ("", "n/a", "nan")


def _text(value: object) -> str:
    return normalize("NFKC", "" if value is None else as_text(value)).strip().rstrip(".").casefold()


def _number(text: str) -> float | None:
    """The score that a cell's text stands for, or None if it is none."""
    try:
        number = text.replace(",", ".").removesuffix("%")
        score = _WORDS[text] if text in _WORDS else float(number) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None
    return score if 0 <= score <= 1 else None


class ScoreColumns:
    """Reads rows that have a column a metric, a row a metric, or an object of metrics."""

    def __init__(self, metrics: Sequence[str], open_metrics: bool) -> None:
        """With `open_metrics`, whatever else holds a score is taken for a metric of that name."""
        self._metrics, self._open = metrics, open_metrics
        endings = Counter(column_key(name.partition(".")[2]) for name in metrics)
        short = {end: name for name in metrics if (end := column_key(name.partition(".")[2])) and endings[end] == 1}
        spellings = short | {column_key(name): name for name in metrics}
        self._headings = {
            form.format(spelling): (rank, name)
            for rank, form in sorted(enumerate(_HEADINGS), key=lambda one: one[1] == "{}")  # A name itself wins.
            for spelling, name in spellings.items()
        }
        self.unknown: dict[str, None] = {}
        """The names that had a verdict and are none of the metrics."""

    def scores(self, row: Row) -> dict[str | None, float]:
        """The row's scores by metric, with None for the whole answer. It is empty for a row not yet scored."""
        columns = {column_key(key): key for key in row.data}
        if (metric := row.get(*_METRIC)) is not None and (self._metrics or self._open):
            cells = self._named({as_text(metric).strip(): self._whole(row, [*SCORE, "value"], columns)})
        else:
            cells = self._wide(row, columns)
        scores: dict[str | None, float] = {}
        for name, text in ((name, text) for name, cell in cells.items() if (text := _text(cell)) not in _BLANK):
            if (score := _number(text)) is None:
                which = f" for the metric `{name}`" if name else ""
                raise row.error(
                    f"`{shorten(text, 40)}` is not a score{which}. Write pass or fail, or a number from 0 to 1."
                )
            scores[name] = score
        return scores

    def _wide(self, row: Row, columns: dict[str, str]) -> dict[str | None, object]:
        output = next((name for name in OUTPUT if name in columns), None)
        cells: dict[str | None, object] = {}
        taken = {name for name in _OBJECTS if name in columns and as_object(row.data[columns[name]]) is not None}
        for name in sorted(taken):
            cells |= self._named(as_object(row.data[columns[name]]) or {})
        free = [key for key in columns if key not in (*_NEVER_METRICS, output, *taken)]
        for key in sorted(free, key=lambda key: self._headings.get(key, (0,))[0]):
            cell = row.data[columns[key]]
            if key in self._headings:
                cells.setdefault(self._headings[key][1], cell)
                taken.add(key)
            elif key not in SCORE and self._open and (_number(_text(cell)) is not None or _text(cell) in _BLANK):
                cells[columns[key]] = cell
            elif key not in SCORE and self._metrics and _text(cell) in _WORDS and not _text(cell).isdigit():
                self.unknown[columns[key]] = None
        names = [name for name in SCORE if name not in taken]
        if not (cells or taken) or any(name in columns for name in names):
            cells[None] = self._whole(row, names, columns)
        return cells

    def _whole(self, row: Row, names: Sequence[str], columns: dict[str, str]) -> object:
        if not any(name in columns for name in names):
            others = f", nor one for a metric ({', '.join(self._metrics[:10])})" if self._metrics else ""
            raise row.error(f"there is no `score` to say pass or fail{others}. The columns are: {', '.join(row.data)}.")
        return row.get(*names)

    def _named(self, given: dict[str, object]) -> dict[str | None, object]:
        cells: dict[str | None, object] = {}
        for name, cell in given.items():
            if column_key(name) in self._headings:
                cells[self._headings[column_key(name)][1]] = cell
            elif column_key(name) in ("score", "overall"):
                cells[None] = cell
            elif self._open:
                cells[name] = cell
            else:
                self.unknown[name] = None
        return cells
