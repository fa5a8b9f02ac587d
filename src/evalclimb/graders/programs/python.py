"""The `python` grader: the user's own function, run by a pool of workers under the project's Python."""

import asyncio
import json
import os
import time
from contextlib import aclosing
from pathlib import Path
from typing import Literal

from pydantic import PositiveFloat

from evalclimb.apps.entry import private_modules, snapshot_of
from evalclimb.apps.isolation.crowding import clock_pause
from evalclimb.apps.isolation.environment import find_python
from evalclimb.apps.isolation.file_kinds import LOG, MAX_TEXT, is_code, is_installed
from evalclimb.apps.isolation.pool import WorkerPool
from evalclimb.apps.isolation.processes import Launch
from evalclimb.apps.isolation.proxy.project import Project
from evalclimb.apps.isolation.workers import WORKER_SCRIPT, Crashed, Worker, run_blocking
from evalclimb.apps.repository.imports import imported_files
from evalclimb.core.errors import BadInput, GraderFailed
from evalclimb.core.eval import Eval
from evalclimb.core.protocols import Model
from evalclimb.core.records import Answer, Case, Grade, Json
from evalclimb.core.settings.grader import ProgramSettings, Texts
from evalclimb.graders.programs.files import digests, read_all
from evalclimb.graders.programs.grades import OFFERED, ProgramGrader, read_grade, require_replies, trial_data

_MOST_WORKERS = 8
_LOADING_SECONDS = 120
_closers: set[asyncio.Task[None]] = set()
"""An event loop holds its tasks only weakly."""


class Python(ProgramSettings):
    type: Literal["python"] = "python"
    function: str
    """`file.py:name`."""
    files: Texts = []
    """Other files and folders that the function depends on."""
    timeout: PositiveFloat = 60

    @property
    def default_name(self) -> str:
        return self.function.rpartition(":")[2].removesuffix(".py")

    def file_names(self, folder: Path) -> list[str]:
        name = self.function.rpartition(":")[0] or self.function
        return [name if name.endswith(".py") else name.replace(".", "/") + ".py", *self.files]


class PythonGrader(ProgramGrader):
    def __init__(self, settings: Python, eval: Eval) -> None:
        self._settings, self._snapshot = settings, snapshot_of(eval)
        self._project = Project.of(self._snapshot)
        own, source = settings.own_paths(eval.folder), self._snapshot.source
        script, name = own[0], settings.function.rpartition(":")[2] if ":" in settings.function else "grade"
        roots = [script.parent, eval.folder]
        contents = read_all(own, source) | read_all(imported_files(script, roots, source), source)
        others = (path for path in eval.hidden if not any(path.resolve().is_relative_to(x.resolve()) for x in own))
        protected = [os.path.realpath(path) for path in (*self._snapshot.editable, *others)]
        argv, rules = [find_python(eval), "-B", WORKER_SCRIPT], self._snapshot.rules | {"protected": protected}
        self._launch = Launch(argv, eval.folder, os.environ, rules=rules)
        self._function, self._roots = {"grade": f"{script}:{name}"}, roots
        self._pools: dict[asyncio.AbstractEventLoop, WorkerPool] = {}
        loaded = run_blocking(self._inspect())
        self._wanted: list[str] = loaded["wanted"]["grade"]
        beside = (path for path in map(Path, loaded["modules"]) if path.parent == script.parent)
        self._snapshot.hide(private_modules(eval, (path for path in beside if path not in contents)))
        contents |= read_all(filter(self._is_data, {Path(os.path.normpath(x)) for x in loaded["opened"]}), source)
        super().__init__(settings, f"The function `{settings.function}` scores it.", digests(contents, eval.folder))

    def _is_data(self, path: Path) -> bool:
        """Whether a file that the function read as it loaded is part of the grader, as a list of answers is."""
        root, copy = self._snapshot.root, self._snapshot.copy_of(path)
        if not (path.is_relative_to(root) and copy.is_file()) or is_code(path.name) or is_installed(path):
            return False
        is_output = "cache" in path.name.lower() or LOG.search(path.relative_to(root).as_posix())
        return not (is_output or path.name.startswith(".env")) and copy.stat().st_size <= MAX_TEXT

    async def _load(self, worker: Worker, **options: object) -> Json:
        return await worker.load(self._launch, self._function, self._roots, _LOADING_SECONDS, **options)

    async def _inspect(self) -> Json:
        """Load the function once, to learn which arguments it takes and which files it depends on."""
        try:
            async with aclosing(WorkerPool(project=self._project)) as pool:
                return await self._load(pool.workers[0], offered=OFFERED)
        except Crashed as crash:
            raise BadInput(f"The grader `{self._settings.function}` cannot be loaded: {crash}.") from None
        finally:
            self._snapshot.check()

    async def grade(self, case: Case, answer: Answer, model: Model) -> Grade:
        given = trial_data(case, answer, self._wanted)
        pool, who = self._pool(), f"`{self._settings.function}`"
        async with pool.borrow(clock_pause(model)) as worker, worker.proxy_session(model) as session:
            reply = await self._call(pool, worker, given)
        require_replies(session)
        self._snapshot.check()
        if "error" in reply:
            raise GraderFailed(f"{who} failed: {reply['error']}")
        return read_grade(json.loads(reply["output"]), who)

    async def _call(self, pool: WorkerPool, worker: Worker, given: Json) -> Json:
        """The worker's reply. A failure is returned as its `error`, since raising would kill a sound process."""
        try:
            if not worker.running:
                began = time.perf_counter()
                await self._load(worker)
                pool.note_start(time.perf_counter() - began)
            reply = await worker.call("grade", given, "grader", self._settings.timeout)
        except Crashed as crash:
            return {"error": str(crash)}
        except TimeoutError:
            return {"error": f"it ran past its `timeout` of {self._settings.timeout:g} seconds"}
        pool.note_call(reply["seconds"])
        return reply

    def _pool(self) -> WorkerPool:
        """The workers for the running event loop. A grader is never closed, so they stop when that loop ends."""
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            self._pools[loop] = WorkerPool(most=_MOST_WORKERS, project=self._project)
            task = loop.create_task(self._close_at_end(loop))
            _closers.add(task)
            task.add_done_callback(_closers.discard)
        return self._pools[loop]

    async def _close_at_end(self, loop: asyncio.AbstractEventLoop) -> None:
        try:
            await loop.create_future()  # `asyncio.run` cancels this as it ends.
        finally:
            await self._pools.pop(loop).aclose()
