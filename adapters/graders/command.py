"""The `command` grader: does a command, such as the tests, succeed on what the trial left behind?"""

import asyncio
import json
import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from weakref import WeakKeyDictionary

from ...core.errors import BadInput, GraderFailed
from ...core.graders.base import as_object, unfenced
from ...core.protocols import Model
from ...core.records import Answer, Case, Eval, Mark
from ...core.settings.grader import CommandSettings
from ...core.text import clean, shorten
from ..apps.entry import with_venv
from ..environment import find_program, without_secrets
from ..processes import Finished, run_process
from ..sandbox import Sandbox, answer_paths
from ..scratch import remove, scratch_folder
from .files import data_digests, digests, imported_files, own_paths, read_all, scripts_in_place
from .verdicts import ProgramGrader, read_mark, trial_data

_turns = WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore]()


def _turn() -> asyncio.Semaphore:
    """One command a core: more would slow each other past their time limit, and fail answers that are right."""
    return _turns.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(os.cpu_count() or 1))


def _is_trials(path: Path, eval: Eval) -> bool:
    """In `pytest tests`, the tests are the case's own when it brings some and the project's folder holds others."""
    brought = {
        (file, text)
        for case in eval.cases
        for name, text in case.files.items()
        if (file := eval.folder / name).is_relative_to(path)
    }
    return bool(brought) and not any(file.is_file() and file.read_bytes() == text.encode() for file, text in brought)


def _modules(files: Iterable[Path]) -> list[Path]:
    return [module for file in files if file.suffix == ".py" for module in imported_files(file, [file.parent])]


class Command(ProgramGrader):
    def __init__(self, settings: CommandSettings, eval: Eval) -> None:
        self._settings, self._folder = settings, eval.folder
        scripts = scripts_in_place(settings, eval.folder)
        in_place = read_all(scripts.values())
        in_place |= read_all(_modules(in_place))
        self._hidden = tuple(set(answer_paths(eval)) - {path.resolve() for path in in_place})
        self._env = with_venv(eval, without_secrets(eval.hidden))
        listed = {Path(os.path.normpath(eval.folder / name)) for name in settings.files}
        own = [path for path in own_paths(settings, eval.folder) if path not in in_place]
        self._own = [path for path in own if path in listed or not _is_trials(path, eval)]
        for path in (*self._own, *([eval.folder / settings.output_file] if settings.output_file else ())):
            if eval.folder not in Path(os.path.normpath(path)).parents:
                raise BadInput(f"The grader names {path}, which is not inside {eval.folder}. Name a path in there.")
        self._contents = read_all(self._own)
        # A module that the app uses too must come from the trial, or the user's version would be graded in its place.
        answer = eval.folder / (settings.output_file or "")
        self._helpers = read_all(
            x
            for x in _modules(self._contents)
            if x.resolve() in eval.hidden and x != answer and x.is_relative_to(eval.folder)
        )
        program, *arguments = (str(scripts.get(word, word)) for word in settings.command)
        self._argv = [self._program(program), *arguments]
        saved = f"with the answer saved as {settings.output_file}" if settings.output_file else "on the trial's result"
        description = f"The command `{shlex.join(settings.command)}` must succeed {saved}."
        every = self._helpers | self._contents | in_place
        data = data_digests(every, None) | data_digests(in_place, eval.folder)
        super().__init__(settings, description, digests(every, eval.folder) | data)

    def _program(self, name: str) -> str:
        if name.startswith("./") and not (self._folder / name).exists():
            return name  # The app is to write it.
        found = Path(find_program(name, self._folder, self._env, "grader.command"))
        return f"./{found.relative_to(self._folder)}" if found in self._contents else str(found)

    def _lay_out(self, folder: Path, answer: Answer) -> None:
        for path, data in self._helpers.items():
            _write(folder / path.relative_to(self._folder), data, runnable=False)
        files = dict(answer.files)
        if self._settings.output_file:
            files[self._settings.output_file] = unfenced(answer.output)
        for name, text in files.items():
            if folder not in (path := Path(os.path.normpath(folder / name))).parents:
                raise GraderFailed(f"The trial's file `{name}` is outside its workspace.")
            _write(path, clean(text).encode(), runnable=text.startswith("#!"))
        # The grader's files go last, and its folders are replaced whole, so that the app cannot edit its own tests.
        for path in self._own:
            remove(folder / path.relative_to(self._folder))
        for path, data in self._contents.items():
            _write(folder / path.relative_to(self._folder), data, runnable=os.access(path, os.X_OK))

    async def grade(self, case: Case, answer: Answer, model: Model) -> Mark:
        async with _turn():
            with scratch_folder() as folder:
                try:
                    self._lay_out(folder, answer)
                except OSError as error:
                    raise GraderFailed(f"The trial's files could not be written out: {error}") from None
                finished = await run_process(
                    self._argv,
                    cwd=folder,
                    stdin=json.dumps(trial_data(case, answer)),
                    env=self._env,
                    timeout=self._settings.timeout,
                    sandbox=Sandbox(self._hidden, folder),
                )
        return self._mark(finished, folder)

    def _mark(self, finished: Finished, folder: Path) -> Mark:
        # Code that hangs has failed its tests. Leaving it out of the score would let a patch win by hanging.
        if finished.timed_out or finished.overflowed:
            return Mark(0, f"The command {finished.failure}.")
        said = shorten(f"{finished.stdout}\n{finished.stderr}".replace(f"{folder}/", "").strip(), 3000)
        if finished.code:
            return Mark(0, f"The command exited with code {finished.code}.\n{said}".strip())
        last = as_object(finished.stdout.strip().rpartition("\n")[2]) or {}
        if last.keys() & {"score", "pass"}:
            return read_mark(last, "The command")
        return Mark(1, f"The command succeeded.\n{said}".strip())


def _write(path: Path, data: bytes, runnable: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    if runnable:
        path.chmod(0o755)
