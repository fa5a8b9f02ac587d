"""Runs one program and outlives it, so that nothing which the program started is left behind.

Usage: warden.py LIFELINE RULESET PROGRAM [ARGUMENT...]

LIFELINE is a pipe from evalclimb. It closes when evalclimb is done with the program or dies, however it dies.
RULESET is a Landlock ruleset for the program, or -1. This script starts for every process, so it imports little.
"""

import ctypes
import os
import select
import signal
import sys

_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_LANDLOCK_RESTRICT_SELF = 446


def adopt_orphans() -> None:
    """Make this process the parent of any daemon below it, which would otherwise get away."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def sweep(leader: int) -> None:
    """Kill the leader's process group, and then each generation of orphans until none is left."""
    try:  # noqa: SIM105 - contextlib is slow to import
        os.killpg(leader, signal.SIGKILL)
    except OSError:
        pass
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for child in _children():
                    os.kill(child, signal.SIGKILL)
                os.wait()
    except (ChildProcessError, PermissionError):
        return


def _children() -> list[int]:
    found: list[int] = []
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):  # noqa: PTH208
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123 - pathlib is slow to import
                if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(name))
        except (OSError, IndexError):
            continue
    return found


def _become(argv: list[str], ruleset: int) -> None:
    try:
        os.setsid()
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        if ruleset >= 0:
            libc = ctypes.CDLL(None)
            if libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or libc.syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0):
                raise OSError(0, "Landlock refused the sandbox")
            os.close(ruleset)
        os.execvp(argv[0], argv)
    except OSError as error:
        os.write(2, f"Cannot run {argv[0]}: {error.strerror}\n".encode(errors="replace"))
    finally:
        os._exit(127)


def main(lifeline: int, ruleset: int, argv: list[str]) -> int:
    adopt_orphans()
    os.set_inheritable(lifeline, False)
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    leader = os.fork()
    if leader == 0:
        _become(argv, ruleset)
    os.close(0)
    try:
        while lifeline not in select.select([lifeline, woken], [], [])[0]:
            if signal.SIGTERM in os.read(woken, 4096):
                break
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == leader:
                    code = os.waitstatus_to_exitcode(ended[1])
                    return code if code >= 0 else 128 - code
        return 128 + signal.SIGKILL
    finally:
        sweep(leader)


if __name__ == "__main__":
    # select() cannot watch a high descriptor, and a busy evalclimb hands those out.
    given = [int(number) for number in sys.argv[1:3]]
    low = os.dup(given[0])
    os.close(given[0])
    os._exit(main(low, given[1], sys.argv[3:]))
