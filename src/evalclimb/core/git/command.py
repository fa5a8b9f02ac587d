"""Runs git."""

import os
import subprocess
from pathlib import Path

_SET_BY_HOOKS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def run_git(folder: Path, *arguments: str, stdin: bytes = b"", index: Path | None = None) -> bytes | None:
    """What git prints in this folder, or None if it fails or is not installed.

    Exit status 1 is no failure: it is how git answers "none". `index` is a file to use in place of the user's index.
    """
    environment = {name: value for name, value in os.environ.items() if name not in _SET_BY_HOOKS}
    environment |= {"GIT_INDEX_FILE": str(index)} if index else {}
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=", "-C", folder, *arguments]
    try:
        done = subprocess.run(command, env=environment, input=stdin, capture_output=True)
    except OSError:
        return None
    return done.stdout if done.returncode in (0, 1) else None


def git_text(folder: Path, *arguments: str) -> str | None:
    """What git prints, as text. None when it prints nothing or fails."""
    return (run_git(folder, *arguments) or b"").decode(errors="replace").strip() or None
