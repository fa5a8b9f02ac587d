"""Starts programs through a fork server, bounds their output, and leaves none of their processes behind."""

import asyncio
import json
import os
import re
import resource
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from evalclimb.apps.isolation.sandbox import Sandbox, confine, supervised
from evalclimb.apps.isolation.scratch import require_room
from evalclimb.core.errors import Unfinished
from evalclimb.core.privacy import without_keys
from evalclimb.core.records import Json
from evalclimb.core.text import shorten
from evalclimb.providers import secret_values

MAX_OUTPUT = 16 * 2**20
"""Bytes of standard output. A program that prints more is stopped."""
_STDERR_TAIL = 16 * 2**10
_CHUNK = 64 * 2**10
_DESCRIPTORS = 8192
_OUR_FAILURES = {127: re.compile(r"\nevalclimb sandbox: (.*)\n\Z"), 1: re.compile(r"\A(bwrap: (?!execvp).*)\n")}
"""By exit code, what the supervisor or bubblewrap says when it is the one that failed."""


@dataclass(frozen=True)
class Launch:
    """How to start a program."""

    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    sandbox: Sandbox | None = None
    rules: Json | None = None
    """`Snapshot.rules` of the snapshot that it is to see. Without them, its file access is not supervised."""
    fork_of: "ForkServer | None" = None
    """With this, `argv` is that server's Python and a script, which starts with the server's modules imported."""
    metered: bool = True
    """Whether a `Worker` points its calls to the model at the proxy."""
    ports: Sequence[int] = ()
    """A supervised program that connects to one of these has gone outside."""
    stop_outside: bool = False
    """Whether it is then killed."""
    keys: Sequence[str] = ()
    """What is masked in its output, beside evalclimb's own keys."""


@dataclass(frozen=True)
class Finished:
    """How a program ended."""

    code: int
    """127 when the program could not be started, and 128 plus the number of a signal that killed it."""
    stdout: str
    stderr: str
    """The last 16 KB of standard error."""
    timed_out: bool
    overflowed: bool

    @property
    def failure(self) -> str | None:
        """What went wrong, worded to follow the program's name."""
        if self.timed_out:
            return "ran past its time limit"
        if self.overflowed:
            return f"printed more than {MAX_OUTPUT // 2**20} MB"
        said = shorten(self.stderr.strip(), 2000)
        return f"exited with code {self.code}{': ' + said if said else ''}" if self.code else None


class ForkServer:
    """A running `scripts/fork_server.py`, which starts programs for us. It ends when evalclimb does."""

    _known: dict[object, "ForkServer"] = {}
    _lock = threading.Lock()

    def __init__(self, python: Sequence[str], modules: Sequence[str], env: Mapping[str, str]) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _DESCRIPTORS:  # Each process takes four of ours, and macOS starts with 256.
            resource.setrlimit(resource.RLIMIT_NOFILE, (_DESCRIPTORS if hard < 0 else min(hard, _DESCRIPTORS), hard))
        self.control, theirs = socket.socketpair()
        argv = [*python, str(Path(__file__).with_name("scripts") / "fork_server.py"), *modules]
        with theirs:
            quiet = subprocess.DEVNULL
            self.process = subprocess.Popen(
                argv, stdin=theirs.fileno(), stdout=quiet, stderr=quiet, cwd="/", env=env, start_new_session=True
            )
        self.control.settimeout(60)
        self.works = False
        with suppress(OSError):
            self.works = self.control.recv(1) == b"!"

    @classmethod
    def get(cls, python: Sequence[str], modules: Sequence[str], env: Mapping[str, str]) -> "ForkServer":
        """The server with this Python, modules and environment. The first call blocks while the modules load."""
        key = (*python, *modules, *sorted(env.items()))
        with cls._lock:
            known = cls._known.get(key)
            if known is None or (known.works and known.process.poll() is not None):
                known = cls._known[key] = cls(python, modules, env)
            return known

    @classmethod
    def descendants(cls) -> list[psutil.Process]:
        """Every supervisor and program that is running for us."""
        found: list[psutil.Process] = []
        for server in list(cls._known.values()):
            with suppress(psutil.Error):
                found += psutil.Process(server.process.pid).children(recursive=True)
        return found

    @classmethod
    def plain(cls) -> "ForkServer":
        """The server for programs that do not run in its own Python."""
        loader = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        return cls.get([sys.executable, "-ISX", "utf8"], [], loader)


class Process:
    """A running program and everything that it starts. All of it dies on `stop`, or when evalclimb does."""

    def __init__(self, launch: Launch) -> None:
        sandbox, server = launch.sandbox, launch.fork_of or ForkServer.plain()
        rules = launch.rules | (sandbox.rules() if sandbox else {}) if launch.rules and supervised() else None
        wrapper, rulesets = confine(sandbox, launch.cwd) if sandbox else ([], [])
        job = {"argv": list(launch.argv), "cwd": str(launch.cwd), "env": dict(launch.env), "wrapper": wrapper}
        job |= {"rules": rules, "in_fork": launch.fork_of is not None, "ports": list(launch.ports)}
        self.running = True
        self.went_outside, self._stop_outside = False, launch.stop_outside
        self._keys = sorted({*secret_values(), *launch.keys}, key=len, reverse=True)
        self._loop = asyncio.get_running_loop()
        self._stdout, self._stderr, self._report, self._unsent = bytearray(), bytearray(), bytearray(), bytearray()
        self._overflowed = self._last_input = self._killed = False
        self._changed, self._ended = asyncio.Event(), asyncio.Event()
        self._socket, theirs = socket.socketpair()
        (stdin, self._stdin), (self._out, stdout), (self._err, stderr) = os.pipe(), os.pipe(), os.pipe()
        self._open = {self._stdin, self._out, self._err}
        for descriptor in self._open:
            os.set_blocking(descriptor, False)
        handed = [theirs.detach(), stdin, stdout, stderr, *rulesets]
        try:
            try:
                socket.send_fds(server.control, [b"!"], handed)
            finally:
                for descriptor in handed:
                    os.close(descriptor)
            self._socket.sendall(json.dumps(job).encode() + b"\n")
        except OSError as error:
            self._finish()
            fix = "Lower `concurrency`, and run this again."
            raise Unfinished(f"Cannot start `{launch.argv[0]}`: {error}. {fix}") from error
        for descriptor in (self._out, self._err):
            self._loop.add_reader(descriptor, self._receive, descriptor)
        self._loop.add_reader(self._socket.fileno(), self._read_report)

    @property
    def supervisor_pid(self) -> int | None:
        """The id of the supervisor, from which all of the program's processes descend. None until it has started."""
        return int(self._report.partition(b" ")[0]) if self._report else None

    def write(self, data: bytes, last: bool = False) -> None:
        """Queue data for its standard input, which is closed after the `last` data."""
        self._unsent += data
        self._last_input = last
        self._send()

    async def read_line(self) -> str | None:
        """The next line of its output, or None once it has ended."""
        searched = 0
        while (end := self._stdout.find(b"\n", searched)) < 0:
            if self._ended.is_set():
                return None
            searched = len(self._stdout)
            self._changed.clear()
            await self._changed.wait()
        line = self._text(self._stdout[:end])
        del self._stdout[: end + 1]
        return line

    async def wait(self) -> None:
        await self._ended.wait()

    def kill(self) -> None:
        if self.running:
            self.running, self._killed = False, True
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)

    async def stop(self) -> None:
        """Kill it if it still runs, and wait until all of its processes have gone."""
        self.kill()
        if not self._ended.is_set():
            try:
                with suppress(TimeoutError):  # A process that is stuck in the kernel cannot be killed.
                    async with asyncio.timeout(10):
                        await self.wait()
            finally:
                self._finish()

    def result(self, timed_out: bool = False) -> Finished:
        """How the stopped program ended. Raises `Unfinished` if it failed through no fault of its own."""
        reported, stderr = self._report.partition(b" ")[2], self._text(self._stderr)
        code = int(reported or 137)
        if not (reported or self._killed):
            raise _could_not_run("its supervisor was killed, or could not start")
        if code in _OUR_FAILURES and (said := _OUR_FAILURES[code].search(stderr)):
            raise _could_not_run(said[1])
        if code:
            require_room()
        return Finished(code, self._text(self._stdout), stderr, timed_out, self._overflowed)

    def _text(self, data: bytearray) -> str:
        return without_keys(data.decode(errors="replace"), self._keys)

    def _send(self) -> None:
        if self._stdin not in self._open:
            return
        try:
            del self._unsent[: os.write(self._stdin, self._unsent)]
        except BlockingIOError:
            pass
        except OSError:  # It need not read its input.
            self._close(self._stdin)
            return
        if self._unsent:
            self._loop.add_writer(self._stdin, self._send)
        elif self._last_input:
            self._close(self._stdin)
        else:
            self._loop.remove_writer(self._stdin)

    def _receive(self, descriptor: int) -> bool:
        """Read what is waiting on its standard output or error. Returns whether there may be more."""
        try:
            data = os.read(descriptor, _CHUNK)
        except BlockingIOError:
            return False
        if not data:
            self._close(descriptor)
        elif descriptor == self._err:
            self._stderr += data
            del self._stderr[:-_STDERR_TAIL]
        elif len(self._stdout) + len(data) > MAX_OUTPUT:
            self._overflowed = True
            self._close(descriptor)
            self.kill()
        else:
            self._stdout += data
            self._changed.set()
        return descriptor in self._open

    def _read_report(self) -> None:
        """The supervisor sends its own id and a space, `!` if the program goes outside, and at last the exit code."""
        with suppress(OSError):
            heard = self._socket.recv(32)
            self._report += heard.replace(b"!", b"")
            if b"!" in heard:
                self.went_outside = True
                if self._stop_outside:
                    self.kill()
            if heard.endswith((b" ", b"!")):
                return
        for descriptor in self._open & {self._out, self._err}:
            for _ in range(32):  # More than a pipe holds.
                if not self._receive(descriptor):
                    break
        self._finish()

    def _close(self, descriptor: int) -> None:
        self._open.remove(descriptor)
        (self._loop.remove_writer if descriptor == self._stdin else self._loop.remove_reader)(descriptor)
        os.close(descriptor)

    def _finish(self) -> None:
        if self._ended.is_set():
            return
        self.running = False
        for descriptor in list(self._open):
            self._close(descriptor)
        self._loop.remove_reader(self._socket.fileno())
        self._socket.close()
        self._ended.set()
        self._changed.set()


def _could_not_run(why: str) -> Unfinished:
    return Unfinished(
        f"evalclimb could not run your program: {why}. If the machine is short of memory or processes, lower "
        "`concurrency`. Then run the command again; finished trials are kept."
    )
