"""A pool of workers, which grows while callers wait for one and the machine has idle cores and memory."""

import asyncio
import sys
import time
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, nullcontext, suppress

import psutil

from evalclimb.apps.isolation.crowding import Pause, count_cores
from evalclimb.apps.isolation.processes import ForkServer
from evalclimb.apps.isolation.proxy.project import Project
from evalclimb.apps.isolation.proxy.server import Proxy
from evalclimb.apps.isolation.workers import Worker
from evalclimb.core.settings.app import ApiSettings

_TICK = 0.05
_PATIENCE = 0.2
"""Seconds that callers wait for the first worker before more are added."""
_QUICK = 0.003
"""Seconds. While nearly all calls take less, a second worker would not help."""
_SPARE_MEMORY = 0.1


class WorkerPool:
    def __init__(
        self, overrides: ApiSettings | None = None, most: int = sys.maxsize, project: Project | None = None
    ) -> None:
        """`overrides` are applied to the programs' calls to the model. No process starts until a worker is used."""
        self.proxy = Proxy(overrides or ApiSettings(), project=project)
        self.workers = [Worker(self.proxy)]
        self._idle, self._most = list(self.workers), most
        self._available = asyncio.Semaphore()
        self._growing: asyncio.Task[None] | None = None
        self._start_seconds: float | None = None
        self._waiting = self._quick = self._slow = 0

    @asynccontextmanager
    async def borrow(self, off_the_clock: Pause = nullcontext) -> AsyncGenerator[Worker]:
        """A worker for this block alone. If the block raises or is cancelled, the worker's program is killed."""
        await (self._wait(off_the_clock) if self._available.locked() else self._available.acquire())
        worker = self._idle.pop()
        try:
            yield worker
        except BaseException:
            await worker.clear()
            raise
        finally:
            self._give_back(worker)

    def note_start(self, seconds: float) -> None:
        """Record how long a worker took to get ready. The pool does not grow until one has."""
        self._start_seconds = min(seconds, self._start_seconds or seconds)

    def note_call(self, seconds: float) -> None:
        """Record how long a worker was busy with one call."""
        self._quick += seconds < _QUICK
        self._slow += seconds >= _QUICK

    async def aclose(self) -> None:
        if self._growing:
            self._growing.cancel()
            await asyncio.wait([self._growing])
        await asyncio.gather(*(worker.clear() for worker in self.workers))
        await self.proxy.close()

    async def _wait(self, off_the_clock: Pause) -> None:
        if len(self.workers) < self._most and (self._growing is None or self._growing.done()):
            self._growing = asyncio.create_task(self._grow())
        self._waiting += 1
        try:
            with off_the_clock():
                await self._available.acquire()
        finally:
            self._waiting -= 1

    def _give_back(self, worker: Worker) -> None:
        self._idle.append(worker)
        self._available.release()

    async def _grow(self) -> None:
        while self._waiting and self._start_seconds is None:
            await asyncio.sleep(_TICK)
        pause = _PATIENCE if len(self.workers) == 1 else _TICK
        while self._waiting and len(self.workers) < self._most:
            was_quick, self._quick, self._slow = self._quick > 10 * self._slow, 0, 0
            await asyncio.sleep(pause)
            # One tick in which no quick call ends may only mean that our own loop was held up.
            if not self._waiting or self._quick + was_quick > 10 * self._slow:
                continue
            began = time.thread_time()
            room = self._room()
            for _ in range(min(room, self._waiting)):
                self.workers.append(Worker(self.proxy))
                self._give_back(self.workers[-1])
            pause = _TICK if room else min(max(2 * pause, 20 * (time.thread_time() - began)), 8 * _TICK)

    def _room(self) -> int:
        """How many workers to add: none while our programs keep every core busy, or memory is short."""
        cores = count_cores()
        busy, used, size = 0, 1, len(self.workers)
        for process in ForkServer.descendants():
            with suppress(psutil.Error):
                busy += process.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
                memory = process.memory_info()
                used += memory.rss - getattr(memory, "shared", 0)
        memory = psutil.virtual_memory()
        fit_in_memory = int((memory.available - _SPARE_MEMORY * memory.total) * size / used / 2)
        fill_the_cores = -(size * (busy - cores) // busy) if busy else 3 * size
        start_in_time = max(cores, int(cores / 2 / max(self._start_seconds or 0, 0.01)))
        return max(0, min(fit_in_memory, fill_the_cores, start_in_time, self._most - size))
