"""Keeping the answers out of a process's reach, while the rest of the machine works as usual."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ..core.errors import BadInput
from ..core.records import Eval
from .scratch import scratch_root

SETTING = "EVALCLIMB_ISOLATION"
_DEVICES = ("shm", "dri", "kfd", "accel", "nvidia*")


@dataclass(frozen=True)
class Sandbox:
    hidden: tuple[Path, ...]
    """Files and folders that the process cannot read. Every scratch folder but `own` is hidden too."""
    own: Path
    """The process's scratch folder."""
    covers: Mapping[Path, Path] = field(default_factory=dict[Path, Path])
    """Under bubblewrap, each of these paths is read-only and shows the content of the other."""


def isolation() -> str | None:
    """What hides the answers on this machine: "bubblewrap", "Landlock" or nothing."""
    wanted = os.environ.get(SETTING, "").lower()
    if wanted not in ("", "bubblewrap", "landlock", "none"):
        raise BadInput(f"{SETTING} is `{wanted}`. Set it to bubblewrap, landlock or none, or unset it.")
    if sys.platform == "linux" and wanted in ("", "bubblewrap") and _bubblewrap():
        return "bubblewrap"
    if wanted not in ("", "none"):
        raise BadInput(f"{SETTING} asks for {wanted}, which does not work on this machine. Unset it.")
    return None


def answer_paths(eval: Eval) -> tuple[Path, ...]:
    """All that may hold answers: the eval's own files, the git history around them and Prefect's records."""
    paths = [*eval.hidden, Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()]
    folders = {folder for path in (eval.path, *eval.hidden) for folder in path.resolve().parents}
    for folder in folders:
        paths += git_folders(folder / ".git")
    return tuple(dict.fromkeys(path.resolve() for path in paths))


def git_folders(git: Path) -> list[Path]:
    """In a worktree or submodule, `.git` is a file that points to the history."""
    if not os.access(git, os.R_OK):
        return []
    if git.is_dir():
        return [git]
    target = git.parent / git.read_text(errors="replace").removeprefix("gitdir:").strip()
    common = target / "commondir"
    return [git, target, *([target / common.read_text().strip()] if common.is_file() else [])]


def confine(argv: list[str], sandbox: Sandbox, cwd: Path) -> tuple[list[str], int | None]:
    """The command line to run instead, and a Landlock ruleset to run it under, which the caller closes."""
    match isolation():
        case "bubblewrap":
            return [*_bubblewrap(), *_mounts(sandbox), "--chdir", str(cwd), "--", *argv], None
        case _:
            return argv, None


def outermost(paths: Iterable[Path]) -> list[Path]:
    """Those that exist and are not inside another."""
    existing = {path for path in paths if os.path.lexists(path)}
    return sorted(path for path in existing if existing.isdisjoint(path.parents))


def _mounts(sandbox: Sandbox) -> list[str]:
    mounts: list[str] = []
    for path, source in sandbox.covers.items():
        if path.exists():
            mounts += ["--ro-bind", str(source), str(path)]
    for path in outermost([*sandbox.hidden, scratch_root()]):
        mounts += ["--tmpfs", str(path)] if path.is_dir() else ["--ro-bind", os.devnull, str(path)]
    return [*mounts, "--bind", str(sandbox.own), str(sandbox.own)]


@cache
def _bubblewrap() -> tuple[str, ...]:
    """The start of its command line, or nothing where it is missing or may not make namespaces."""
    program = shutil.which("bwrap")
    if not program:
        return ()
    # A user namespace without capabilities cannot undo the mounts or look into other processes through /proc.
    # Process ids stay real: in a namespace of their own, parallel trials would share names like /tmp/out.$$.
    argv = [program, "--unshare-user", "--cap-drop", "ALL", "--bind", "/", "/", "--dev", "/dev"]
    for pattern in _DEVICES:
        for device in Path("/dev").glob(pattern):
            argv += ["--dev-bind-try", str(device), str(device)]
    works = subprocess.run([*argv, "--", sys.executable, "-ISc", ""], capture_output=True, check=False).returncode == 0
    return tuple(argv) if works else ()
