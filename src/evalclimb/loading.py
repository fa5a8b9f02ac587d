"""Reads and checks everything that an eval points to, whether it is an `eval.yaml` or was made in Python."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

from evalclimb.apps import usable_repeats
from evalclimb.apps.entry import private_modules
from evalclimb.apps.isolation.environment import root_of
from evalclimb.apps.repository.imports import modules_beside
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.files import CORRECTIONS, FOLDER, LABELS_FILE
from evalclimb.core.records import Case
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.core.settings.remote import remote_folder
from evalclimb.core.text import to_json
from evalclimb.corrections import corrected
from evalclimb.datasets.cases import cases_of, read_cases
from evalclimb.datasets.readers.base import TOO_DEEP, Row
from evalclimb.datasets.readers.fields import FIELDS
from evalclimb.datasets.readers.json_stream import decoded
from evalclimb.graders import grader_files
from evalclimb.settings_file import read_settings

EvalSource = str | Path | Eval
"""An eval, or the path of its settings or of their folder."""


def settings_of(source: EvalSource) -> EvalSettings:
    """The settings alone, without reading the cases."""
    return source.settings if isinstance(source, Eval) else read_settings(locate(source))


def load_eval(source: EvalSource) -> Eval:
    """The eval as a run would use it: its cases are read, checked and corrected, and each has an id."""
    if isinstance(source, Eval) and source.loaded:
        return source
    eval = source if isinstance(source, Eval) else Eval.of(locate(source), settings_of(source))
    settings, folder = eval.settings, eval.folder
    root_of(eval)  # Refuses a wrong `root`, also where nothing would be copied.
    cases = cases_of(_rows(eval), settings.cases, folder) if eval.cases else read_cases(settings.cases, folder)
    eval = _with_hidden(eval.changed(cases=tuple(corrected(cases, folder)), loaded=True))
    return eval.changed(settings=settings.model_copy(update={"repeats": usable_repeats(eval)}))


def eval_of(path: Path, settings: EvalSettings, cases: Sequence[Case]) -> Eval:
    """The eval of a file of settings that may not have been written yet."""
    return _with_hidden(Eval.of(path, settings, tuple(cases)))


class _ListedRow(Row):
    """A case that was made in Python, as a row of a file of cases."""

    def error(self, message: str) -> BadInput:
        return BadInput(f"Case {self.line} of `cases`: {message}")


def _rows(eval: Eval) -> Iterator[Row]:
    for number, case in enumerate(eval.cases, 1):
        row = _ListedRow(eval.path, number, decoded(to_json({name: getattr(case, name) for name in FIELDS})))
        if isinstance(cast("object", row.data), str):
            raise row.error(TOO_DEEP)
        yield row


def _with_hidden(eval: Eval) -> Eval:
    settings, folder, sample = eval.settings, eval.folder, eval.settings.cases.sample
    answers = [folder / name for name in (eval.path.name, settings.cases.path, FOLDER, CORRECTIONS, LABELS_FILE)]
    sources = ((folder / source.path).resolve() for source in (sample.sources if sample else ()))
    answers += [source for source in sources if not folder.is_relative_to(source)]
    answers += filter(None, [remote_folder(settings.remote, folder)])
    graders = grader_files(settings.grader, folder)
    hidden = (file.resolve() for file in (*answers, *graders))
    eval = eval.changed(hidden=(*eval.hidden, *hidden))
    return eval.changed(hidden=(*eval.hidden, *private_modules(eval, modules_beside(graders))))


def locate(source: EvalSource) -> Path:
    """The path that keys the eval. A folder stands for the `eval.yaml` in it."""
    if isinstance(source, Eval):
        return source.path
    path = Path(source).expanduser().resolve()
    return path / "eval.yaml" if path.is_dir() else path
