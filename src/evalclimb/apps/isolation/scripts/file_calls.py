"""Lets a supervising process decide each system call in which a program names a file. Linux 5.9 or later.

The kernel pauses the program (seccomp user notification), and the supervisor lets the call go on, answers it, or opens
another file in its place. It also hears of each connection to the network. That needs no privilege and no namespace,
and works for a program in any language.

Run as a script, it exits with 0 where this works.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import select
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress

Decide = Callable[[str, str, str, int], "int | str | None"]
"""Takes an action, the folder that a relative path starts from, the path, and the flags of an `open`.

Gives None to let the call go on, an error number (0 for success) to answer it, or a file to open in its place.
"""

# For each call: its numbers on x86-64 and ARM64, and for each of its paths the action and the arguments that hold the
# starting folder and the path. An `open` has its flags in the argument after the path, and its mode after that.
_CALLS: dict[str, tuple[int | None, int | None, list[tuple[str, int | None, int]]]] = {
    "open": (2, None, [("open", None, 0)]),
    "openat": (257, 56, [("open", 0, 1)]),
    "openat2": (437, 437, [("open", 0, 1)]),
    "creat": (85, None, [("change", None, 0)]),
    "execve": (59, 221, [("run", None, 0)]),
    "chdir": (80, 49, [("enter", None, 0)]),
    "lstat": (6, None, [("look", None, 0)]),
    "newfstatat": (262, 79, [("look", 0, 1)]),
    "statx": (332, 291, [("look", 0, 1)]),
    "readlink": (89, None, [("look", None, 0)]),
    "readlinkat": (267, 78, [("look", 0, 1)]),
    "truncate": (76, 45, [("change", None, 0)]),
    "chmod": (90, None, [("change", None, 0)]),
    "fchmodat": (268, 53, [("change", 0, 1)]),
    "fchmodat2": (452, 452, [("change", 0, 1)]),
    "chown": (92, None, [("change", None, 0)]),
    "fchownat": (260, 54, [("change", 0, 1)]),
    "utimensat": (280, 88, [("change", 0, 1)]),
    "mkdir": (83, None, [("make", None, 0)]),
    "mkdirat": (258, 34, [("make", 0, 1)]),
    "mknodat": (259, 33, [("make", 0, 1)]),
    "symlink": (88, None, [("make", None, 1)]),
    "symlinkat": (266, 36, [("make", 1, 2)]),
    "link": (86, None, [("link", None, 0), ("make", None, 1)]),
    "linkat": (265, 37, [("link", 0, 1), ("make", 2, 3)]),
    "unlink": (87, None, [("remove", None, 0)]),
    "unlinkat": (263, 35, [("remove", 0, 1)]),
    "rmdir": (84, None, [("remove", None, 0)]),
    "rename": (82, None, [("move", None, 0), ("move", None, 1)]),
    "renameat": (264, 38, [("move", 0, 1), ("move", 2, 3)]),
    "renameat2": (316, 276, [("move", 0, 1), ("move", 2, 3)]),
}
_ARM = os.uname().machine == "aarch64"
_ARCHITECTURE, _SECCOMP = (0xC00000B7, 277) if _ARM else (0xC000003E, 317)
_PATHS = {number: paths for x86, arm, paths in _CALLS.values() if (number := arm if _ARM else x86) is not None}
_OPENAT2, _IO_URING_SETUP, _CONNECT = 437, 425, 203 if _ARM else 42
_FLAGS_AT = {79 if _ARM else 262: 3, 291 if _ARM else 332: 2}
"""`newfstatat` and `statx` are paused only when this argument tells them not to follow a link."""
_NO_FOLLOW = 0x100
_LOAD, _JUMP_IF, _JUMP_IF_SET, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_SET_FILTER, _NEW_LISTENER, _UNINTERRUPTED = 1, 8, 32
_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_GO_ON = _SAME_CORE = 1
_PR_SET_NO_NEW_PRIVS = 38
_AT_FDCWD = -100
_NOTICE = struct.Struct("QIIiIQ6Q")


def submit(supervisor: socket.socket, link_checks: bool = False) -> None:
    """Put this process and all that it starts under the process at the socket's other end, which must `serve`.

    Without `link_checks`, the calls that only ask whether a file is a link are not paused.
    """
    paused = [_CONNECT] + [number for number, paths in _PATHS.items() if link_checks or paths[0][0] != "look"]
    steps = [(_LOAD, 0, 0, 4), (_JUMP_IF, 1, 0, _ARCHITECTURE), (_RETURN, 0, 0, _ALLOW), (_LOAD, 0, 0, 0)]
    # io_uring opens files with no system call. Programs fall back when the kernel seems not to have it.
    for number, verdict in {**dict.fromkeys(paused, _NOTIFY), _IO_URING_SETUP: _FAIL | errno.ENOSYS}.items():
        then = [(_RETURN, 0, 0, verdict)]
        if number in _FLAGS_AT:
            flags = (_LOAD, 0, 0, 16 + 8 * _FLAGS_AT[number])
            then = [flags, (_JUMP_IF_SET, 0, 1, _NO_FOLLOW), *then, (_RETURN, 0, 0, _ALLOW)]
        steps += [(_JUMP_IF, 0, len(then), number), *then]
    steps.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program, libc = struct.pack("HP", len(steps), ctypes.addressof(code)), ctypes.CDLL(None)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    for flags in (_NEW_LISTENER | _UNINTERRUPTED, _NEW_LISTENER):  # The first needs Linux 5.19.
        if (listener := libc.syscall(_SECCOMP, _SET_FILTER, flags, program)) >= 0:
            socket.send_fds(supervisor, [b"!"], [listener])
            os.close(listener)
            return
    raise OSError("the kernel refused to supervise file access")


def serve(program: socket.socket, decide: Decide, connects: Callable[[int], None] = lambda port: None) -> None:
    """Decide the calls of the process at the socket's other end, and of all that it starts, until they have ended.

    `connects` is told the port of each connection before it is made.
    """
    for listener in socket.recv_fds(program, 1, 1)[1]:
        with suppress(OSError):
            fcntl.ioctl(listener, _SET_FLAGS, _SAME_CORE)
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        while waiting.poll()[0][1] & select.POLLIN:
            notice = bytearray(_NOTICE.size)
            with suppress(FileNotFoundError):  # The caller has died.
                fcntl.ioctl(listener, _RECEIVE, notice)
                fcntl.ioctl(listener, _SEND, _reply(listener, notice, decide, connects))


def _reply(listener: int, notice: bytearray, decide: Decide, connects: Callable[[int], None]) -> bytes:
    call, pid, _, number, _, _, *arguments = _NOTICE.unpack(notice)
    if number == _CONNECT:
        with suppress(OSError, OverflowError):
            address = _memory(pid, arguments[1], 4)
            if int.from_bytes(address[:2], sys.byteorder) in (socket.AF_INET, socket.AF_INET6):
                connects(int.from_bytes(address[2:], "big"))
    for action, start, at in _PATHS.get(number, ()):
        flags, mode = arguments[at + 1 : at + 3] if action == "open" else (0, 0)
        try:
            path = os.fsdecode(_memory(pid, arguments[at], 4096).partition(b"\0")[0])
            if number == _OPENAT2:
                flags, mode = struct.unpack("QQ", _memory(pid, flags, 16))
            # Bubblewrap opens the folders above each mount as it starts, and reads none of them.
            if flags & os.O_DIRECTORY and os.readlink(f"/proc/{pid}/exe").endswith("/bwrap"):  # noqa: PTH115
                continue
            folder = _AT_FDCWD if start is None else ctypes.c_int(arguments[start]).value
            link = "cwd" if folder == _AT_FDCWD else f"fd/{folder}"
            base = "" if path.startswith("/") else os.readlink(f"/proc/{pid}/{link}")  # noqa: PTH115
        except (OSError, OverflowError, struct.error):  # A bad argument, which the kernel will refuse.
            continue
        try:
            decision = decide(action, base, path, flags & 0x7FFFFFFF) if path else None
            if isinstance(decision, str):
                return struct.pack("QqiI", call, _open_for(listener, call, decision, flags & 0x7FFFFFFF, mode), 0, 0)
        except OSError as error:
            decision = error.errno or errno.EIO
        if decision is not None:
            return struct.pack("QqiI", call, 0, -decision, 0)
    return struct.pack("QqiI", call, 0, 0, _GO_ON)


def _memory(pid: int, address: int, size: int) -> bytes:
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, size, address)
    finally:
        os.close(memory)


def _open_for(listener: int, call: int, path: str, flags: int, mode: int) -> int:
    """Open a file on the program's behalf, and return its descriptor in the program."""
    opened = os.open(path, flags | os.O_NOFOLLOW, mode & 0o7777)
    try:
        request = bytearray(struct.pack("QIIII", call, 0, opened, 0, flags & os.O_CLOEXEC))
        return fcntl.ioctl(listener, _ADD_DESCRIPTOR, request)
    finally:
        os.close(opened)


def _self_test() -> int:
    import threading

    if os.uname().machine not in ("x86_64", "aarch64"):
        return 1
    ours, theirs = socket.socketpair()
    if os.fork() == 0:
        with suppress(OSError):
            submit(theirs)
            os.open("/no/such/file", os.O_RDONLY)
            os._exit(0)
        os._exit(1)
    theirs.close()

    def stand_in(action: str, base: str, path: str, flags: int) -> str:
        return os.devnull

    threading.Thread(target=serve, args=(ours, stand_in), daemon=True).start()
    return int(os.wait()[1] != 0)


if __name__ == "__main__":
    sys.exit(_self_test())
