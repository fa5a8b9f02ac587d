"""The `command` grader: does a command, such as the tests, succeed on what the trial left behind?"""

import asyncio
import json
import os
import shlex
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Literal
from weakref import WeakKeyDictionary

from pydantic import PositiveFloat

from evalclimb.apps.entry import snapshot_of
from evalclimb.apps.isolation.commands import CommandRunner
from evalclimb.apps.isolation.crowding import clock_pause, count_cores
from evalclimb.apps.isolation.environment import find_program, joined
from evalclimb.apps.isolation.file_kinds import is_code, is_dependencies, is_installed
from evalclimb.apps.isolation.processes import Finished
from evalclimb.apps.isolation.scratch import remove, require_room
from evalclimb.apps.isolation.workspaces.workspace import Blueprint, Workspace, attached_at
from evalclimb.apps.repository.imports import ReadFrom, imported_files
from evalclimb.core.errors import BadInput, GraderFailed
from evalclimb.core.eval import Eval
from evalclimb.core.json_values import as_object, unfenced
from evalclimb.core.protocols import Model
from evalclimb.core.records import Answer, Case, Grade
from evalclimb.core.settings.base import CommandLine
from evalclimb.core.settings.grader import ProgramSettings, Texts
from evalclimb.core.text import clean, shorten
from evalclimb.graders.programs.files import digests, read_all
from evalclimb.graders.programs.grades import (
    EVERY_METRIC,
    SCORE_KEYS,
    ProgramGrader,
    read_grade,
    require_replies,
    trial_data,
)

_turns = WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore]()
"""Lets one command a core run. More would slow each other past their time limit, and fail right answers."""


def _belongs_to_cases(path: Path, eval: Eval, source: ReadFrom) -> bool:
    """Whether the cases bring files at this path, such as `tests` in `pytest tests`, unlike any of the project's."""
    brought = {
        (source(file), text)
        for case in eval.cases
        for name, text in case.files.items()
        if (file := eval.folder / name).is_relative_to(path)
    }
    return bool(brought) and not any(file.is_file() and file.read_bytes() == text.encode() for file, text in brought)


def _modules(files: Iterable[Path], source: ReadFrom) -> list[Path]:
    return [module for file in files if file.suffix == ".py" for module in imported_files(file, [file.parent], source)]


def _is_project_path(word: str, folder: Path, source: ReadFrom) -> bool:
    """Whether a word of a command names a script or tests beside the eval, and not an installed program."""
    path = joined(folder, word)
    if Path(word).is_absolute() or folder not in path.parents or not os.path.lexists(source(path)):
        return False
    return not any(is_dependencies(above) for above in (path, *path.parents) if folder in above.parents)


class Command(ProgramSettings):
    type: Literal["command"] = "command"
    command: CommandLine
    files: Texts = []
    """Files and folders, such as tests, to lay over the trial's end state."""
    output_file: str | None = None
    """Where to save the answer, for an app that replies with code."""
    timeout: PositiveFloat = 60

    def file_names(self, folder: Path, source: ReadFrom = Path) -> list[str]:
        words = [word.partition("::")[0] for word in self.command]
        names = [*(word for word in words if _is_project_path(word, folder, source)), *self.files]
        return [*(name for name in names if name != self.output_file), *self.scripts_in_place(folder, source)]

    def scripts_in_place(self, folder: Path, source: ReadFrom) -> dict[str, Path]:
        """The words that name a script by its absolute path, or outside the eval's folder. Such a script runs there."""
        scripts = {word: joined(folder, word) for word in self.command if is_code(word)}
        apart = {word: path for word, path in scripts.items() if Path(word).is_absolute() or folder not in path.parents}
        return {word: x for word, x in apart.items() if os.access(source(x), os.R_OK) and not is_installed(x)}


class CommandGrader(ProgramGrader):
    def __init__(self, settings: Command, eval: Eval) -> None:
        self._settings, self._folder = settings, eval.folder
        self._snapshot = snapshot_of(eval)
        source = self._snapshot.source
        scripts = settings.scripts_in_place(eval.folder, source)
        in_place = read_all(scripts.values(), source)
        in_place |= read_all(_modules(in_place, source), source)
        self._runner = CommandRunner(eval, self._snapshot, settings.timeout, {path.resolve() for path in in_place})
        listed = {joined(eval.folder, name) for name in settings.files}
        named = (joined(eval.folder, name) for name in settings.file_names(eval.folder, source))
        own = [path for path in dict.fromkeys(named) if path not in in_place]
        self._own = [path for path in own if path in listed or not _belongs_to_cases(path, eval, source)]
        for path in (*self._own, *([joined(eval.folder, settings.output_file)] if settings.output_file else ())):
            if eval.folder not in path.parents:
                raise BadInput(f"The grader names {path}, which is not inside {eval.folder}. Name a path in there.")
        self._contents = read_all(self._own, source)
        # A module that the app uses too must come from the trial, or the user's version would be graded in its place.
        answer = eval.folder / (settings.output_file or "")
        modules = (x for x in _modules(self._contents, source) if x != answer and x.is_relative_to(eval.folder))
        self._helpers = read_all((x for x in modules if x.resolve() in eval.hidden), source)
        program, *arguments = (str(scripts.get(word, word)) for word in settings.command)
        self._argv = [self._program(program), *arguments]
        saved = f"with the answer saved as {settings.output_file}" if settings.output_file else "on the trial's result"
        description = f"The command `{shlex.join(settings.command)}` must succeed {saved}."
        every = self._helpers | self._contents | in_place
        reads_bare_names = ["weights"] * bool(settings.weights)  # Then the same output gets another grade.
        super().__init__(settings, description, digests(every, eval.folder), *reads_bare_names)

    def _program(self, name: str) -> str:
        if name.startswith("./") and not (self._folder / name).exists():
            return name  # The app is to write it.
        found = Path(find_program(name, self._folder, self._runner.env, "grader.command"))
        return f"./{found.relative_to(self._folder)}" if found in self._contents else str(found)

    def _lay_out(self, folder: Path, case: Case, answer: Answer) -> None:
        """Write the trial's end state into the folder, and the grader's own files over it."""
        for attachment in case.attachments:
            _write(folder / attached_at(attachment), Path(attachment.path).read_bytes())
        for path, data in self._helpers.items():
            _write(folder / path.relative_to(self._folder), data)
        files = dict(answer.files)
        if self._settings.output_file:
            files[self._settings.output_file] = unfenced(answer.output)
        for name, text in files.items():
            if folder not in (path := joined(folder, name)).parents:
                raise GraderFailed(f"The trial's file `{name}` is outside its workspace.")
            _write(path, clean(text).encode(), runnable=text.startswith("#!"))
        # The grader's files go last, and its folders are replaced whole, so that the app cannot edit its own tests.
        for path in self._own:
            remove(folder / path.relative_to(self._folder))
        for path, data in self._contents.items():
            _write(folder / path.relative_to(self._folder), data, os.access(self._snapshot.source(path), os.X_OK))

    async def grade(self, case: Case, answer: Answer, model: Model) -> Grade:
        turn = _turns.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(count_cores()))
        with clock_pause(model)():
            await turn.acquire()
        try:
            with closing(Workspace(Blueprint("trial"))) as workspace:
                folder = workspace.home
                try:
                    self._lay_out(folder, case, answer)
                except OSError as error:
                    require_room()
                    raise GraderFailed(f"The trial's files could not be written out: {error}") from None
                attachments = [{"name": x.name, "path": str(folder / attached_at(x))} for x in case.attachments]
                stdin = json.dumps(trial_data(case, answer) | {"attachments": attachments})
                finished, session = await self._runner.run(self._argv, workspace, self._snapshot.editable, stdin, model)
        finally:
            turn.release()
        require_replies(session, finished.timed_out)
        return self._grade_of(finished, folder)

    def _grade_of(self, finished: Finished, folder: Path) -> Grade:
        # Code that hangs has failed its tests. Leaving it out of the score would let a patch win by hanging.
        if finished.timed_out or finished.overflowed:
            return Grade(0, f"The command {finished.failure}.", zeroed=EVERY_METRIC)
        said = shorten(f"{finished.stdout}\n{finished.stderr}".replace(f"{folder}/", "").strip(), 3000)
        if finished.code:
            return Grade(0, f"The command exited with code {finished.code}.\n{said}".strip(), zeroed=EVERY_METRIC)
        last = as_object(finished.stdout.strip().rpartition("\n")[2]) or {}
        if last.keys() & SCORE_KEYS or isinstance(last.get("metrics"), dict) or self.settings.metric_weights:
            return read_grade(last, "The command")
        # Any tool may end on a line such as `{"warnings": 1}`. As a metric, mending the warning would fail a gate.
        advice = ' If its last line holds metrics, print them as {"metrics": {...}}.' * bool(last)
        return Grade(1, f"The command succeeded.{advice}\n{said}".strip())


def _write(path: Path, data: bytes, runnable: bool = False) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    if runnable:
        path.chmod(0o755)
