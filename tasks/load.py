"""From the path of an `eval.yaml` to everything that it points to."""

from pathlib import Path

from ..adapters.graders import grader_files
from ..adapters.readers.cases import read_cases
from ..adapters.settings_file import read_settings
from ..core.records import Eval
from ..storage.store import FOLDER
from .browse import locate
from .corrections import CORRECTIONS, corrected


def load_eval(path: str | Path) -> Eval:
    path = locate(path)
    settings, folder = read_settings(path), path.parent
    cases = corrected(read_cases(settings.cases, folder), folder)
    answers = [folder / name for name in (path.name, settings.cases.path, FOLDER, CORRECTIONS, "labels.jsonl")]
    hidden = (file.resolve() for file in (*answers, *grader_files(settings.grader, folder)))
    return Eval(path, settings, tuple(cases), tuple(hidden))
