"""Runs one variant of the user's app: each trial leases a worker, with a clean workspace and a proxy session."""

import asyncio
import re
import sys
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from evalclimb.apps.conversation.replies import state_file
from evalclimb.apps.entry import function_file, import_roots, snapshot_of
from evalclimb.apps.files import name_in
from evalclimb.apps.isolation.crowding import clock_pause, pause_while_crowded
from evalclimb.apps.isolation.file_kinds import is_code
from evalclimb.apps.isolation.pool import WorkerPool
from evalclimb.apps.isolation.processes import Finished, ForkServer
from evalclimb.apps.isolation.proxy.project import project_of
from evalclimb.apps.isolation.proxy.session import ProxySession
from evalclimb.apps.isolation.sandbox import hidden_inodes
from evalclimb.apps.isolation.workers import WORKER_SCRIPT, Crashed, Role, Worker
from evalclimb.apps.isolation.workspaces.snapshot import Snapshot
from evalclimb.apps.isolation.workspaces.variant_files import VariantFiles
from evalclimb.apps.isolation.workspaces.workspace import Workspace
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.json_values import structured
from evalclimb.core.protocols import Model
from evalclimb.core.records import Answer, Attachment, Variant
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.text import clean

_PRELOADED = ("anthropic", "anthropic.resources.messages", "httpcore2", "httpcore", "h2.connection", "truststore")
"""The SDK's modules that are slow to import, and safe to fork after."""
_READ_AT_START = re.compile("PYTHON|PATH|HOME|LANG|LC_|TZ|LD_|CONDA|PYENV|(OPEN)?SSL|OTEL_|PYDANTIC|ANTHROPIC_LOG")
"""The variables that Python or the SDK may read while loading. A fork gets the rest of its environment later."""
_LOAD_TRIES = 3
_UNREADABLE = re.compile("No such file|No module named|Permission denied|Cannot find module", re.IGNORECASE)


@dataclass
class Lease:
    """One trial's use of a worker."""

    worker: Worker
    workspace: Workspace
    session: ProxySession
    files: Mapping[str, str] = field(default_factory=dict[str, str])
    """The text files that the trial left. They are filled in when the lease ends."""


class AppHost:
    def __init__(
        self,
        eval: Eval,
        variant: Variant,
        functions: Sequence[str],
        overrides: ApiSettings | None = None,
        lay_out: Callable[[Eval, Variant, Snapshot], VariantFiles] = VariantFiles,
    ) -> None:
        """`functions` are the Python entry points to load. There are none for a command.

        `overrides` are for the programs' calls to a model, in place of the variant's own API settings.
        """
        self._lay_out = lay_out
        self._eval, self._variant, self._functions = eval, variant, functions
        self._snapshot = snapshot_of(eval)
        overrides = overrides or (ApiSettings() if eval.settings.app.model else variant.api)
        self.pool = WorkerPool(overrides, project=project_of(eval, self._snapshot))
        self._answers = (*eval.hidden, *self._snapshot.others)
        self._files: asyncio.Future[VariantFiles] | None = None
        self._commands: dict[Path, list[str]] = {}
        self._inodes: dict[Worker, object] = {}
        """The `hidden_inodes` from when each worker loaded the code."""
        self._has_loaded, self._load_failures = False, list[str]()

    @property
    def files(self) -> VariantFiles:
        """The variant's files, which are written out for the first lease."""
        assert self._files
        return self._files.result()

    @asynccontextmanager
    async def lease(
        self, files: Mapping[str, str], model: Model, attachments: Collection[Attachment] = ()
    ) -> AsyncGenerator[Lease]:
        """A worker for one trial, with the case's files in its workspace. Preparing it is not the app's time."""
        off_the_clock = clock_pause(model)
        try:
            async with self.pool.borrow(off_the_clock) as worker:
                if worker.process and not (worker.running and self._inodes.get(worker) == hidden_inodes(self._answers)):
                    await worker.clear()
                async with worker.proxy_session(model) as session:
                    with off_the_clock():
                        workspace = await self._prepare(worker)
                        workspace.put(files, attachments)
                    lease = Lease(worker, workspace, session)
                    with pause_while_crowded(worker.supervisor_pid, off_the_clock):
                        yield lease
                with off_the_clock():
                    lease.files = await self._reset(worker, workspace, files)
        finally:
            self._snapshot.check()  # However the trial ended, a change to the project may have been the cause.

    async def call(self, lease: Lease, function: str, given: object, role: Role) -> tuple[str, float]:
        """Call one of the functions. Returns its output as text, and the seconds that it took."""
        reply = await lease.worker.call(function, given, role)
        self._snapshot.loads_sdk |= reply["sdk"]
        return clean(reply["output"]), reply["seconds"]

    async def with_end_state(self, answer: Answer, leased: Callable[[], Awaitable[Lease]]) -> Answer:
        """The answer of a finished conversation, with what `app.end_state` says in the trial's own process."""
        function = self._eval.settings.app.end_state
        if not function or answer.status not in ("ok", "refused"):
            return answer
        try:
            state, _ = await self.call(await leased(), function, {}, "tool")
        except Crashed as crash:
            return replace(answer, status="error", error=f"`app.end_state` crashed. {crash}", fault="app")
        return replace(answer, files={**answer.files, **state_file(structured(state))})

    async def run(self, lease: Lease, command: list[str], stdin: str) -> Finished:
        workspace = lease.workspace
        if workspace.home not in self._commands:
            self._commands[workspace.home] = self.files.command(command, workspace)
        return await lease.worker.run(self.files.launch(self._commands[workspace.home], workspace), stdin)

    def explain(self, error: str) -> str:
        """The app's error, with advice added if it missed a file that was hidden as a grader's or another eval's."""
        for path in (x for x in self._snapshot.hidden if x not in self._snapshot.others):
            missed = rf"No module named '{re.escape(path.stem)}'|{re.escape(path.name)}\W+(\[Errno 2\] )?No such file"
            if path.suffix == ".py" and re.search(missed, error):
                fix = f"If it is the app's too, add `!{name_in(self._eval, path)}` to `app.ignore`"
                return f"{error}. {path.name} is hidden as the grader's. {fix}"
        for path in filter(Path.exists, self._snapshot.others_files) if _UNREADABLE.search(error) else ():
            if re.search(rf"module named '([\w.]+\.)?{re.escape(path.stem)}'|[/'\s]{re.escape(path.name)}\b", error):
                fix = f"If the app needs it, add `!{name_in(self._eval, path)}` to `app.ignore`"
                return f"{error}. {path.name} is hidden as another eval's. {fix}"
        return error

    async def close(self) -> None:
        await self.pool.aclose()
        if self._files:
            await asyncio.wait([self._files])
            if not self._files.exception():
                self.files.close()

    async def _prepare(self, worker: Worker) -> Workspace:
        """Give the worker a workspace, and load the functions in it, unless it has both from an earlier trial."""
        if worker.workspace and (worker.process or not self._functions):
            return worker.workspace
        if not self._has_loaded and len(self._load_failures) >= _LOAD_TRIES:
            raise Crashed(self._load_failures[-1])
        if self._files is None:
            writing = asyncio.to_thread(self._lay_out, self._eval, self._variant, self._snapshot)
            self._files = asyncio.ensure_future(writing)
        files = await asyncio.shield(self._files)
        # Code that a proposer wrote gets no keys that the user's own code has done without.
        proxy, has_code = self.pool.proxy, any(map(is_code, self._variant.files))
        proxy.project.baseline_ran |= files.is_baseline
        proxy.may_earn_keys = files.is_baseline or not (has_code and proxy.project.baseline_ran)
        fork_server = await asyncio.to_thread(self._fork_server) if self._functions else None
        began = time.perf_counter()
        worker.workspace = workspace = worker.workspace or await asyncio.to_thread(Workspace, files.blueprint)
        if self._functions:
            await self._load(worker, workspace, fork_server)
        self.pool.note_start(time.perf_counter() - began)
        return workspace

    def _fork_server(self) -> ForkServer | None:
        """The user's Python with the SDK imported, so that each further worker is a fork. macOS cannot fork safely."""
        if sys.platform != "linux":
            return None
        files, sdk = self.files, _PRELOADED[0]
        shadowed = any(f"/{sdk}.py" in name or f"/{sdk}/__init__.py" in name for name in files.blueprint.files)
        env = {name: value for name, value in files.env.items() if _READ_AT_START.match(name)}
        server = ForkServer.get([files.python], _PRELOADED if self._snapshot.loads_sdk and not shadowed else (), env)
        return server if server.works else None

    async def _load(self, worker: Worker, workspace: Workspace, fork_server: ForkServer | None) -> None:
        eval, files, root = self._eval, self.files, self._snapshot.root
        functions: dict[str, str] = {}
        for target in self._functions:
            where, _, name = target.rpartition(":")
            path = function_file(eval, target, "app") if where.endswith(".py") or "/" in where else None
            functions[target] = f"{files.relocate(path, workspace)}:{name}" if path else target
        roots = [files.relocate(folder, workspace) for folder in import_roots(eval)]
        launch = files.launch([files.python, WORKER_SCRIPT], workspace, fork_server)
        limit = max(eval.settings.timeout, 30) if files.is_baseline else eval.settings.timeout + 10
        self._inodes[worker] = hidden_inodes(self._answers)
        try:
            copy = str(files.relocate(root, workspace))
            reply = await worker.load(launch, functions, roots, limit, project=copy, original=str(root))
        except Crashed as crash:
            why = self.explain(str(crash))
            if files.is_baseline and not self._has_loaded:
                fix = f"It runs under {files.python}; `app.interpreter` picks another Python."
                raise BadInput(f"The app's code does not load: {why}. {fix}") from None
            self._load_failures.append(f"The code does not load: {why}")
            raise Crashed(self._load_failures[-1]) from None
        self._snapshot.loads_sdk |= reply["sdk"]
        self._has_loaded = True
        workspace.keep_startup_files()

    async def _reset(self, worker: Worker, workspace: Workspace, given: Mapping[str, str]) -> dict[str, str]:
        """Read what the trial left, and then make the worker and its workspace fit for the next trial."""
        changes = workspace.changes()
        files = workspace.read(changes, given) if changes else {}
        settings = self._eval.settings  # A conversation's state may be anywhere in its process.
        warm = self._functions and settings.app.warm and not settings.simulated_user and worker.running
        if not warm or worker.left_children or workspace.needs_restart(changes):
            await worker.stop()
            workspace.release_startup_files()
            changes = workspace.changes() if self._functions else changes
        try:
            workspace.restore(changes)
            if not worker.process:
                workspace.mark_clean()
        except OSError:
            await worker.clear()
        return files
