"""Hides the answers from a program with bubblewrap or Landlock, while the rest of the machine works as usual."""

import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path

from evalclimb.apps.isolation.scratch import scratch_root
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.files import prefect_home
from evalclimb.core.records import Json

SETTING = "EVALCLIMB_ISOLATION"
_MOST_MOUNTS = 64
_DEVICES = ("shm", "dri", "kfd", "accel", "nvidia*")


@dataclass(frozen=True)
class Sandbox:
    """What one program may read and write."""

    hidden: tuple[Path, ...]
    """Files and folders that the process cannot read. Every scratch folder but `own` is hidden too."""
    own: Path
    """The process's scratch folder."""
    protected: Sequence[Path] = ()
    """The user's files and folders that it may read, but not write."""
    substitutes: Mapping[Path, Path | None] = field(default_factory=dict[Path, Path | None])
    """For each of these paths, the file that the program gets in its place. With None, it finds no file there."""
    links: Sequence[Path] = ()
    """The user's files and folders that the symbolic links in `own` lead to."""
    project: Path | None = None
    """Where the project's copy is in `own`. None unless that copy has links to data that was too large to copy."""

    def rules(self) -> Json:
        """The sandbox's part of the settings of `FileRules`."""
        kind = isolation()
        # Under bubblewrap, a write in a hidden folder is harmless: it goes to the empty one that is mounted there.
        hidden = (path for path in self.hidden if not (kind == "bubblewrap" and path.is_dir()))
        # With no sandbox, an app that itself uses Prefect needs to write in its home.
        unwritable = (path for path in hidden if kind or path != prefect_home().resolve())
        return {
            "own": str(self.own),
            "hidden": list(map(str, self.hidden)),
            "protected": list(map(str, (*self.protected, *unwritable))),
            "substitutes": {str(path): source and str(source) for path, source in self.substitutes.items()},
            "links": list(map(str, self.links)),
            "project": self.project and str(self.project),
            "opens_new": kind == "Landlock",
        }


def hidden_inodes(paths: Iterable[Path]) -> list[int | None]:
    """Bubblewrap hides only the files that were there when it started, so it must restart when this list changes."""
    if isolation() != "bubblewrap":
        return []
    return [path.stat().st_ino if os.access(path, os.F_OK) else None for path in paths]


def supervised() -> bool:
    """Whether a program's file access can be supervised on this machine: see `scripts/file_calls.py`."""
    return sys.platform == "linux" and _can_supervise()


@cache
def _can_supervise() -> bool:
    probe = [sys.executable, "-IS", str(Path(__file__).with_name("scripts") / "file_calls.py")]
    with suppress(subprocess.TimeoutExpired):
        return subprocess.run(probe, capture_output=True, check=False, timeout=60).returncode == 0
    return False


def isolation() -> str | None:
    """What hides the answers on this machine: "bubblewrap", "Landlock" or nothing."""
    wanted = os.environ.get(SETTING, "").lower()
    if wanted not in ("", "bubblewrap", "landlock", "none"):
        raise BadInput(f"{SETTING} is `{wanted}`. Set it to bubblewrap, landlock or none, or unset it.")
    if sys.platform == "linux" and wanted in ("", "bubblewrap") and _bubblewrap():
        return "bubblewrap"
    if sys.platform == "linux" and wanted in ("", "landlock") and _has_landlock():
        return "Landlock"
    if wanted not in ("", "none"):
        raise BadInput(f"{SETTING} asks for {wanted}, which does not work on this machine. Unset it.")
    return None


def answer_paths(eval: Eval) -> tuple[Path, ...]:
    """All that may hold answers: the eval's own files, the git history around them and Prefect's records."""
    prefect = prefect_home().resolve()
    records = [*prefect.glob("prefect.db*"), prefect / "storage", prefect / "evalclimb"]
    holds_the_app = eval.folder.resolve().is_relative_to(prefect)
    paths = [*eval.hidden, *(records if holds_the_app else [prefect])]
    for folder in {folder for path in (eval.path, *eval.hidden) for folder in path.resolve().parents}:
        paths += git_folders(folder / ".git")
    return tuple(dict.fromkeys(path.resolve() for path in paths))


def git_folders(git: Path) -> list[Path]:
    """The paths that hold the history of this `.git`. In a worktree or submodule, it is a file that names them."""
    if not os.access(git, os.R_OK):
        return []
    if git.is_dir():
        return [git]
    target = git.parent / git.read_text(errors="replace").removeprefix("gitdir:").strip()
    common = target / "commondir"
    return [git, target, *([target / common.read_text().strip()] if common.is_file() else [])]


def confine(sandbox: Sandbox, cwd: Path) -> tuple[list[str], list[int]]:
    """What to put before a command line, and Landlock rulesets to run it under, which the caller closes."""
    if isolation() == "bubblewrap":
        return [*_bubblewrap(), *_mounts(sandbox), "--chdir", str(cwd), "--"], []
    return [], [_ruleset(sandbox)] if isolation() == "Landlock" else []


def _to_hide(sandbox: Sandbox) -> list[Path]:
    """The hidden paths that exist and are not inside another hidden path."""
    return outermost(frozenset(filter(os.path.lexists, (*sandbox.hidden, scratch_root()))))


@lru_cache(maxsize=64)
def outermost(paths: frozenset[Path]) -> list[Path]:
    return sorted(path for path in paths if paths.isdisjoint(path.parents))


def _mounts(sandbox: Sandbox) -> list[str]:
    mounts: list[str] = []
    read_only = {} if supervised() else {path: path for path in sandbox.protected[:_MOST_MOUNTS]}
    # A supervisor hands out the substitutes itself, except to `exec`.
    many = supervised() and len(sandbox.substitutes) > _MOST_MOUNTS
    substitutes = {path: x for path, x in sandbox.substitutes.items() if not many or (x and os.access(x, os.X_OK))}
    # Where another commit has a file, the working tree may have a link or a folder.
    substitutes = {path: x for path, x in substitutes.items() if path.resolve() == path and path.is_file()}
    for path, source in {**read_only, **substitutes}.items():
        if source and path.exists():
            mounts += ["--ro-bind", str(source), str(path)]
    for path in _to_hide(sandbox):
        mounts += ["--tmpfs", str(path)] if path.is_dir() else ["--ro-bind", os.devnull, str(path)]
    return [*mounts, "--bind", str(sandbox.own), str(sandbox.own)]


@cache
def _bubblewrap() -> tuple[str, ...]:
    """The start of bubblewrap's command line. It is empty where bubblewrap is missing or may not make namespaces."""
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


@cache
def _has_landlock() -> bool:
    import landlockpy

    try:
        # The first version forbids every move between folders, which ordinary programs need.
        return landlockpy.abi_version() >= 2
    except OSError:
        return False


def _ruleset(sandbox: Sandbox) -> int:
    """A Landlock ruleset. Landlock can only allow, so it allows each sibling of a hidden path and of its parents."""
    from landlockpy import AccessFS, AccessNet, Ruleset

    hidden = _to_hide(sandbox)
    # Raw disks hold the answers too, for a user who may read them.
    above = {str(folder) for path in hidden for folder in path.parents} | {"/dev"}
    closed = above | set(map(str, hidden))
    # A rule follows the file, so a hard link must not get one.
    linked = {path.stat().st_ino for path in hidden if path.is_file()}
    whole = AccessFS.READ_FILE | AccessFS.REFER
    with Ruleset(handled_fs=whole | AccessFS.MAKE_BLOCK, handled_net=AccessNet.NONE) as ruleset:
        ruleset.allow_path(sandbox.own, whole)
        for folder in above:
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    if entry.path in closed or entry.is_symlink() or (entry.inode() in linked and entry.is_file()):
                        continue
                    with suppress(OSError):
                        if folder != "/dev" or not stat.S_ISBLK(entry.stat().st_mode):
                            ruleset.allow_path(entry.path, whole if entry.is_dir() else AccessFS.READ_FILE)
        return os.dup(ruleset.fileno())
