"""A worker runs one of the user's programs at a time, and meters its calls to the model.

The program is a command, or `scripts/worker.py` with Python functions loaded, which serves one call after another.
"""

import asyncio
import json
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from evalclimb.apps.isolation.crowding import fair_timeout
from evalclimb.apps.isolation.processes import Finished, Launch, Process
from evalclimb.apps.isolation.proxy.endpoints import outside_ports, real_keys
from evalclimb.apps.isolation.proxy.server import Proxy, ProxySession, new_token
from evalclimb.apps.isolation.scratch import require_room
from evalclimb.apps.isolation.workspaces.workspace import Workspace
from evalclimb.core.protocols import Model
from evalclimb.core.records import Json
from evalclimb.core.text import clean, shorten

T = TypeVar("T")

WORKER_SCRIPT = str(Path(__file__).with_name("scripts") / "worker.py")
Role = Literal["app", "tool", "grader"]
"""An app takes one input, while tools and graders take named arguments. A grader's value comes back as JSON."""

_background: list[asyncio.AbstractEventLoop] = []
_background_lock = threading.Lock()


class Crashed(Exception):
    """The user's code raised, died or would not load."""


class StartOver(Exception):
    """The program failed or was stopped for want of its real keys or addresses, which a new one will get."""


class Worker:
    def __init__(self, proxy: Proxy) -> None:
        self.process: Process | None = None
        self.workspace: Workspace | None = None
        """An app's worker keeps its workspace from one trial to the next."""
        self.left_children = False
        """Whether a call has left a process of its own running."""
        self.went_outside = False
        """Whether its last program has connected past the proxy, at a port where a model may be."""
        self._proxy, self._token = proxy, new_token()
        self.starts_over = True
        """Whether `run` and `call` then start the program again themselves. Otherwise they raise `StartOver`."""
        self._given = proxy.project.state
        self._load_again: Callable[[], Awaitable[Json]] | None = None

    @property
    def running(self) -> bool:
        """Whether it has a process that is fit for another call."""
        return self.process is not None and self.process.running and self._given == self._proxy.project.state

    def supervisor_pid(self) -> int | None:
        return self.process.supervisor_pid if self.process else None

    def proxy_session(self, model: Model) -> AbstractAsyncContextManager[ProxySession]:
        """Inside this block the program's calls reach `model`. Outside it they are refused."""
        return self._proxy.open(self._token, model, self._kill)

    async def run(self, launch: Launch, stdin: str, seconds: float | None = None) -> Finished:
        """Run a command to its end, or for `seconds`. Cancelling kills it and all that it started."""
        process, timed_out = await self._start(launch), False
        try:
            process.write(stdin.encode(errors="replace"), last=True)
            async with self._limit(seconds):
                await process.wait()
        except TimeoutError:
            timed_out = True
        finally:
            await process.stop()
        finished = process.result(timed_out)
        if not self._lacked_keys(process, finished.failure, self.starts_over):
            return finished
        return await self.run(launch, stdin, seconds)

    async def load(
        self, launch: Launch, functions: Mapping[str, str], roots: list[Path], seconds: float | None, **options: object
    ) -> Json:
        """Start `WORKER_SCRIPT` and import functions, each given as `file.py:name`, with `roots` first on its path.

        The script describes the options and the reply. After `Crashed`, no process is running.
        """
        if self.process:
            await self.process.stop()
        self._load_again = partial(self.load, launch, functions, roots, seconds, **options)
        process = await self._start(launch)
        try:
            return await self._ask({"load": functions, "roots": list(map(str, roots)), **options}, seconds)
        except TimeoutError:
            raise Crashed(f"it was still loading after {seconds:g} seconds") from None
        except Crashed as crash:
            if self._lacked_keys(process, str(crash), True):
                return await self._load_again()
            await self.stop()
            raise

    async def call(self, function: str, given: object, role: Role, seconds: float | None = None) -> Json:
        """Call a loaded function. The reply has its `output` and `seconds`. Raises `Crashed` or `TimeoutError`."""
        process = self.process
        try:
            reply = await self._ask({"function": function, "input": given, "role": role}, seconds)
        except Crashed as crash:
            if not (process and self._lacked_keys(process, str(crash), self.starts_over)):
                raise
        else:
            if not (process and self._lacked_keys(process, None, self.starts_over)):
                return reply
        assert self._load_again
        await self._load_again()
        return await self.call(function, given, role, seconds)

    def _lacked_keys(self, process: Process, failure: str | None, starts_over: bool) -> bool:
        """Whether a program that went outside or failed would get other keys or addresses if it were started now."""
        self.went_outside = process.went_outside
        if not (failure or process.went_outside):
            return False
        if self._proxy.may_earn_keys:
            self._proxy.project.learn(process.went_outside, failure or "")
        if (lacked := self._given != self._proxy.project.state) and not starts_over:
            raise StartOver
        return lacked

    async def stop(self) -> None:
        """End the process. The next one gets a new token, so nothing that this one left behind can call the model."""
        process, self.process, self.left_children, self._token = self.process, None, False, new_token()
        if process:
            await process.stop()

    async def clear(self) -> None:
        """End the process and delete the workspace."""
        workspace, self.workspace = self.workspace, None
        try:
            await self.stop()
        finally:
            if workspace:
                workspace.close()

    def _kill(self) -> None:
        if self.process:
            self.process.kill()

    def _limit(self, seconds: float | None) -> AbstractAsyncContextManager[None]:
        return nullcontext() if seconds is None else fair_timeout(seconds, self.supervisor_pid)

    async def _start(self, launch: Launch) -> Process:
        address = await self._proxy.environment(self._token, launch.env) if launch.metered else {}
        env = {name: value for name, value in {**launch.env, **address}.items() if address.get(name) != ""}
        project = self._proxy.project
        self._given = project.state
        if launch.metered and self.workspace:
            self.workspace.rewrite_dotenv(partial(self._proxy.dotenv, self._token, launch.env))
        if launch.metered:
            ports, keys = outside_ports(project, {**os.environ, **launch.env}), real_keys(project, launch.env)
            stops = self._proxy.may_earn_keys and bool(project.withheld)
            launch = replace(launch, ports=ports, keys=keys, stop_outside=stops)
        self.process = Process(replace(launch, env=env | {"PWD": str(launch.cwd)}))
        return self.process

    async def _ask(self, request: Json, seconds: float | None) -> Json:
        process = self.process
        if process is None:
            raise Crashed("The process is gone.")
        process.write(json.dumps(request).encode() + b"\n")
        try:
            async with self._limit(seconds):
                line = await process.read_line()
        except TimeoutError:
            await self.stop()
            raise
        try:
            reply: Json = json.loads(line or "")
            self.left_children |= reply["left_children"]
        except (ValueError, LookupError, TypeError):
            await process.stop()
            raise Crashed(f"The process {process.result().failure or 'exited before it answered'}") from None
        if "error" in reply:
            require_room()
            raise Crashed(shorten(clean(reply["error"]), 2000))
        return reply


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Use workers from code that cannot await, even inside an event loop. All such work shares one background loop."""
    with _background_lock:
        if not _background:
            _background.append(asyncio.new_event_loop())
            threading.Thread(target=_background[0].run_forever, daemon=True).start()
    future = asyncio.run_coroutine_threadsafe(work, _background[0])
    try:
        return future.result()
    finally:
        future.cancel()  # In case the wait was interrupted.
