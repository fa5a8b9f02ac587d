"""Starts programs for evalclimb and outlives them, so that nothing which they start is left behind.

Usage: python fork_server.py [MODULE...], with a socket from evalclimb as standard input.

Each message on that socket carries descriptors: the job's socket, the three standard streams and perhaps a Landlock
ruleset. The server forks a supervisor, which reads the job from its socket and starts the program. When the program
ends, or that socket closes (as it does however evalclimb dies), the supervisor kills all that is left and reports.

A job with `rules` has its file access decided by the supervisor: see `file_calls.py` and `file_rules.py`.
The supervisor then sends `!` when the program first connects to one of the job's `ports`.

A job may name a Python script, which then runs in the fork, with the MODULEs already imported. That is why this file
may run under the user's Python.
"""

from __future__ import annotations

import ctypes
import gc
import importlib
import importlib.util
import json
import os
import select
import signal
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_PIDFD_OPEN = 434
_LANDLOCK_RESTRICT_SELF = 446
_USER_AND_MOUNT_NAMESPACES = 0x10020000
_CAPABILITY_VERSION_3 = 0x20080522
_FILE_CAPABILITIES = 0b1011  # CAP_CHOWN, CAP_DAC_OVERRIDE and CAP_FOWNER

_OUR_FAILURE = "\nevalclimb sandbox: "
"""Starts the last line of standard error when the fault is not the program's."""

_libc = ctypes.CDLL(None)
_failures: list[str] = []


def _load_sibling(name: str) -> Any:
    """Load a script of this folder, but not into `sys.modules`, where one of the app's modules may want its name."""
    spec: Any = importlib.util.spec_from_file_location(name, Path(__file__).with_name(f"{name}.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_calls, _rules = _load_sibling("file_calls"), _load_sibling("file_rules")


def serve(modules: list[str]) -> None:
    for module in modules:
        with suppress(Exception):  # The app will meet the same error, and report it.
            importlib.import_module(module)
    gc.freeze()  # Collections in a fork would otherwise copy every page.
    control = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, _reap)
    control.sendall(b"!")
    while descriptors := socket.recv_fds(control, 1, 5)[1]:
        with suppress(OSError):  # Out of processes: the closed socket tells evalclimb.
            if os.fork() == 0:
                try:
                    control.close()
                    os.close(0)
                    _supervise(descriptors[0], descriptors[1:4], descriptors[4:])
                finally:
                    os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


def _reap(number: int, frame: object) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _supervise(job_socket: int, streams: list[int], rulesets: list[int]) -> None:
    """The whole life of a supervisor. It reports its own id at the start, and the program's exit code at the end."""
    with os.fdopen(job_socket, "rb", closefd=False) as source:
        job = json.loads(source.readline())
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # A daemon's parent becomes this process, not init.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    ours, theirs = socket.socketpair()
    leader = os.fork()
    if leader == 0:
        os.close(job_socket)
        ours.close()
        _start_program(job, rulesets, theirs)
    os.close(0)
    theirs.close()
    os.write(job_socket, b"%d " % os.getpid())
    try:
        code = _wait_for(leader, job_socket, ours, job)
    finally:
        _kill_all(leader)
    if _failures:
        os.write(2, f"{_OUR_FAILURE}{_failures[0]}\n".encode(errors="replace"))
    os.write(job_socket, b"%d" % (127 if _failures else code))


def _decide_calls(program: socket.socket, job_socket: int, job: dict[str, Any]) -> None:
    ports = set(job["ports"])

    def connects(port: int) -> None:
        if port in ports:
            ports.clear()
            os.write(job_socket, b"!")

    try:
        _calls.serve(program, _rules.FileRules(job["rules"]).decide, connects)
    except BaseException as error:  # The program would wait for ever.
        _failures.append(repr(error))
        os.kill(os.getpid(), signal.SIGTERM)


def _wait_for(leader: int, job_socket: int, program: socket.socket, job: dict[str, Any]) -> int:
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda number, frame: None)
    if job["rules"]:
        threading.Thread(target=_decide_calls, args=(program, job_socket, job), daemon=True).start()
    while True:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == leader:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code
        asked = job_socket in select.select([job_socket, woken], [], [])[0]
        if asked or signal.SIGTERM in os.read(woken, 4096):
            if not asked:
                _failures.append("its supervisor was told to stop")
            os.kill(leader, signal.SIGKILL)
            os.waitpid(leader, 0)
            return 128 + signal.SIGKILL


def _kill_all(leader: int) -> None:
    """Kill the leader's process group, and then each generation of orphans until none is left."""
    with suppress(OSError):
        os.killpg(leader, signal.SIGKILL)
    with suppress(ChildProcessError, PermissionError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for child in _children():
                    os.kill(child, signal.SIGKILL)
                os.wait()


def _children() -> list[int]:
    found: list[int] = []
    for stat in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            if int((stat / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(stat.name))
    return found


def _start_program(job: dict[str, Any], rulesets: list[int], supervisor: socket.socket) -> None:
    """Enter the sandbox, submit to the supervisor and become the program. It never returns."""
    argv, wrapper, blame = job["argv"], job["wrapper"], _OUR_FAILURE
    try:
        os.setsid()
        os.chdir(job["cwd"])
        for ruleset in rulesets:
            _drop_capabilities(keep=_FILE_CAPABILITIES)  # With the others, root could read our environment in /proc.
            if _libc.syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0):
                raise OSError("Landlock refused the sandbox")
            os.close(ruleset)
        in_fork = job["in_fork"] and (not wrapper or _join_bubblewrap(wrapper))
        if job["rules"]:
            _calls.submit(supervisor, link_checks=bool(job["rules"].get("project")))
        supervisor.close()
        if in_fork:
            _run_script(job)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        blame = blame if wrapper else f"Cannot run {argv[0]}: "
        os.execvpe((wrapper or argv)[0], wrapper + argv, job["env"])
    except (OSError, ValueError) as error:
        os.write(2, f"{blame}{error}\n".encode(errors="replace"))
    finally:
        os._exit(127)


def _join_bubblewrap(wrapper: list[str]) -> bool:
    """Enter a bubblewrap sandbox without exec: let it start a shell, and step into the namespaces of that."""
    ours, theirs = socket.socketpair()
    streams = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), number) for number in (0, 1)]
    shell = os.posix_spawn(wrapper[0], [*wrapper, "/bin/sh", "-c", "echo $$; read _"], {}, file_actions=streams)
    theirs.close()
    try:
        handle = _libc.syscall(_PIDFD_OPEN, int(ours.recv(32)), 0)  # Portable builds of Python lack os.pidfd_open.
        joined = _libc.setns(handle, _USER_AND_MOUNT_NAMESPACES) == 0
        os.close(handle)
    except (OSError, ValueError):
        joined = False
    ours.close()
    os.waitpid(shell, 0)
    if joined:
        _drop_capabilities(keep=0)
    return joined


def _drop_capabilities(keep: int) -> None:
    """Drop all capabilities but those in `keep`. No program that this process runs can get them back."""
    header, held = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    _libc.capget(header, held)
    kept = (ctypes.c_uint32 * 6)(held[0] & keep, held[1] & keep)
    if _libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or _libc.capset(header, kept):
        raise OSError("the sandbox cannot drop its capabilities")


def _run_script(job: dict[str, Any]) -> None:
    os.chdir(job["cwd"])
    os.environ.clear()
    os.environ.update(job["env"])
    if "tempfile" in sys.modules:  # It may have chosen its folder already.
        vars(sys.modules["tempfile"])["tempdir"] = None
    sys.argv = job["argv"][1:]
    try:
        code = compile(Path(sys.argv[0]).read_bytes(), sys.argv[0], "exec")
        exec(code, {"__name__": "__main__", "__file__": sys.argv[0]})
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    os._exit(1)


if __name__ == "__main__":
    if sys.path[0] == str(Path(__file__).parent):
        del sys.path[0]
    serve(sys.argv[1:])
