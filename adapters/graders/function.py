"""The `python` grader: the user's own function."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ...core.errors import BadInput, GraderFailed
from ...core.protocols import Model
from ...core.records import Answer, Case, Eval, Json, Mark
from ...core.settings.grader import PythonSettings
from ..environment import find_python
from ..processes import Process, run_process
from .files import data_digests, digests, imported_files, own_paths, read_all
from .verdicts import ProgramGrader, read_mark, trial_data

_WORKER = str(Path(__file__).with_name("function_worker.py"))
_MOST_WORKERS = 8
_PATIENCE = 0.25
"""Seconds. A quick function is served by one worker. A slow one, which may be waiting on a network, gets more."""
_LOADING = 120

_loads: set[str] = set()
"""Fingerprints of the graders that this process has seen load."""

Job = tuple[bytes, "asyncio.Future[Json]"]


class Function(ProgramGrader):
    def __init__(self, settings: PythonSettings, eval: Eval) -> None:
        self._settings, self._folder = settings, eval.folder
        own = own_paths(settings, eval.folder)
        script, name = own[0], settings.function.rpartition(":")[2] if ":" in settings.function else "grade"
        contents = read_all(own)
        contents |= read_all(imported_files(script, [script.parent, eval.folder]))
        depends_on = digests(contents, eval.folder) | data_digests(contents, eval.folder)
        super().__init__(settings, f"The function `{settings.function}` scores it.", depends_on)
        self._argv = [find_python(eval.folder), "-B", _WORKER, str(script), name]
        self._jobs = asyncio.Queue[Job]()
        self._workers: set[asyncio.Task[None]] = set()
        if self.fingerprint not in _loads:
            with ThreadPoolExecutor(1) as thread:  # The caller may be inside an event loop.
                thread.submit(asyncio.run, self._check_loading()).result()
            _loads.add(self.fingerprint)

    async def _check_loading(self) -> None:
        finished = await run_process(self._argv, cwd=self._folder, timeout=_LOADING)
        if problem := json.loads(finished.stdout)["error"] if finished.stdout else finished.failure:
            raise BadInput(f"The grader `{self._settings.function}` cannot be loaded: {problem}.")

    async def grade(self, case: Case, answer: Answer, model: Model) -> Mark:
        if not self._workers:
            self._jobs = asyncio.Queue[Job]()
            self._add_worker()
        reply: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        request = json.dumps(trial_data(case, answer) | {"files": dict(answer.files)})
        self._jobs.put_nowait((f"{request}\n".encode(), reply))
        said = await reply
        if "error" in said:
            raise GraderFailed(f"`{self._settings.function}` failed: {said['error']}")
        return read_mark(said["value"], f"`{self._settings.function}`")

    def _add_worker(self) -> None:
        if not self._workers or (len(self._workers) < _MOST_WORKERS and not self._jobs.empty()):
            worker = asyncio.create_task(self._work())
            self._workers.add(worker)
            worker.add_done_callback(self._workers.discard)

    async def _work(self) -> None:
        """Serve until the event loop ends, which cancels this task and so stops its process."""
        process: Process | None = None
        try:
            while True:
                request, reply = await self._jobs.get()
                try:
                    process = process or Process(self._argv, self._folder, None, None)
                    said = await self._ask(process, request)
                    process = process if process.running else None
                    if not reply.done():
                        reply.set_result(said)
                except Exception as error:  # Whatever it is, the grade that waits must hear of it.
                    if not reply.done():
                        reply.set_exception(error)
        finally:
            if process:
                await process.stop()

    async def _ask(self, process: Process, request: bytes) -> Json:
        process.write(request)
        slow = asyncio.get_running_loop().call_later(_PATIENCE, self._add_worker)
        try:
            async with asyncio.timeout(self._settings.timeout):
                line = await process.read_line()
        except TimeoutError:
            await process.stop()
            return {"error": f"it ran past its `timeout` of {self._settings.timeout:g} seconds"}
        finally:
            slow.cancel()
        return json.loads(line) if line else {"error": f"its process {(await process.stop()).failure or 'ended'}"}
