"""Running other programs, with bounded time and output, and leaving no process behind."""

import asyncio
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import BadInput
from ..core.text import shorten
from .sandbox import Sandbox, confine

MAX_OUTPUT = 16 * 2**20
"""Bytes of standard output. A program that prints more is stopped."""
_STDERR_TAIL = 16 * 2**10
_WARDEN = str(Path(__file__).with_name("warden.py"))


@dataclass(frozen=True)
class Finished:
    code: int
    """127 when the program could not be started, and 128 plus the number of a signal that killed it."""
    stdout: str
    stderr: str
    """Its end."""
    timed_out: bool = False
    overflowed: bool = False

    @property
    def failure(self) -> str | None:
        """What went wrong, worded to follow the program's name."""
        if self.timed_out:
            return "ran past its time limit"
        if self.overflowed:
            return f"printed more than {MAX_OUTPUT // 2**20} MB"
        said = shorten(self.stderr.strip(), 2000)
        return f"exited with code {self.code}{': ' + said if said else ''}" if self.code else None


class Process(asyncio.SubprocessProtocol):
    """A running program and everything that it starts. All of it dies on `stop`, or when evalclimb does."""

    _transport: asyncio.SubprocessTransport

    def __init__(self, lifeline: int) -> None:
        self._lifeline: int | None = lifeline
        self._stdout = bytearray()
        self._stderr = bytearray()
        self._overflowed = False
        self._changed = asyncio.Event()
        self._ended = asyncio.Event()

    @classmethod
    async def start(
        cls, argv: Sequence[str], cwd: Path, env: Mapping[str, str] | None, sandbox: Sandbox | None
    ) -> "Process":
        command, ruleset = confine(list(argv), sandbox, cwd) if sandbox else (list(argv), None)
        watched, lifeline = os.pipe()
        passed = [watched] if ruleset is None else [watched, ruleset]
        warden = [sys.executable, "-IS", _WARDEN, str(watched), str(-1 if ruleset is None else ruleset)]
        process = cls(lifeline)
        loop = asyncio.get_running_loop()
        starting = asyncio.ensure_future(
            loop.subprocess_exec(
                lambda: process, *warden, *command, cwd=cwd, env=env, pass_fds=passed, start_new_session=True
            )
        )
        try:
            # If it were cancelled, asyncio would kill the warden and spare the program.
            process._transport, _ = await asyncio.shield(starting)
        except asyncio.CancelledError:
            process.kill()
            process._transport, _ = await starting
            await process.stop()
            raise
        except (OSError, ValueError) as error:
            process.kill()
            raise BadInput(f"Cannot start `{argv[0]}` in {cwd}: {error}") from error
        finally:
            for descriptor in passed:
                os.close(descriptor)
        return process

    @property
    def pid(self) -> int:
        return self._transport.get_pid()

    @property
    def running(self) -> bool:
        return self._lifeline is not None

    def write(self, data: bytes, last: bool = False) -> None:
        stdin = self._transport.get_pipe_transport(0)
        if isinstance(stdin, asyncio.WriteTransport) and not stdin.is_closing():
            stdin.write(data)
            if last:
                stdin.write_eof()

    async def read_line(self) -> bytes | None:
        """The next line of its output, or None once it has ended."""
        searched = 0
        while (end := self._stdout.find(b"\n", searched)) < 0:
            if self._ended.is_set():
                return None
            searched = len(self._stdout)
            self._changed.clear()
            await self._changed.wait()
        line = bytes(self._stdout[:end])
        del self._stdout[: end + 1]
        return line

    async def wait(self) -> None:
        await self._ended.wait()

    def kill(self) -> None:
        if self._lifeline is not None:
            os.close(self._lifeline)
            self._lifeline = None

    async def stop(self, timed_out: bool = False) -> Finished:
        self.kill()
        try:
            # Only a daemon that got away, which Linux rules out, could hold the pipes open this long.
            with suppress(TimeoutError):
                async with asyncio.timeout(5):
                    await self.wait()
        finally:
            if self._transport.get_returncode() is not None:
                self._transport.close()
        code = self._transport.get_returncode()
        stdout, stderr = (data.decode(errors="replace") for data in (self._stdout, self._stderr))
        return Finished(137 if code is None else code, stdout, stderr, timed_out, self._overflowed)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._stderr += data
            del self._stderr[:-_STDERR_TAIL]
        elif len(self._stdout) + len(data) > MAX_OUTPUT:
            self._overflowed = True
            self.kill()
        elif not self._overflowed:
            self._stdout += data
            self._changed.set()

    def process_exited(self) -> None:
        self.kill()

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended.set()
        self._changed.set()


async def run_process(
    argv: Sequence[str],
    *,
    cwd: Path,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    sandbox: Sandbox | None = None,
) -> Finished:
    """Run a program to its end. `env` replaces the environment. Cancelling kills it and all that it started."""
    process = await Process.start(argv, cwd, env, sandbox)
    timed_out = False
    try:
        process.write(stdin.encode(errors="replace"), last=True)
        async with asyncio.timeout(timeout):
            await process.wait()
    except TimeoutError:
        timed_out = True
    finally:
        finished = await process.stop(timed_out)
    return finished
