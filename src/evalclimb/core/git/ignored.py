"""Asks git which files it would commit, and tells it to ignore others."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from evalclimb.core.errors import BadInput
from evalclimb.core.git.command import run_git


def _list_files(folder: Path, *options: str) -> set[str]:
    printed = run_git(folder, "--literal-pathspecs", "ls-files", "-z", *options) or b""
    prefix = os.path.join(folder, "")  # noqa: PTH118
    return {prefix + name for name in os.fsdecode(printed).split("\0") if name}


def repository_of(folder: Path) -> Path | None:
    """The top of the working tree that holds this folder."""
    top = run_git(folder, "rev-parse", "--show-toplevel")
    return Path(os.fsdecode(top.removesuffix(b"\n"))) if top else None


def committable(top: Path, files: Sequence[Path]) -> list[bool]:
    """For each file, whether `git add -A` in this repository takes its text. Of a link, it takes only the name."""
    real = [file.resolve() for file in files]
    parents = {str(file.parent) for file in real if file.is_relative_to(top)}
    options = ("--cached", "--others", "--exclude-standard", "--")
    listed = _list_files(top, *options, os.path.commonpath(parents)) if parents else set[str]()
    return [str(file) in listed for file in real]


def tracked_files(folder: Path) -> set[str]:
    """The paths of the files in this folder that git tracks."""
    return _list_files(folder)


def is_tracked(file: Path) -> bool:
    file = file.resolve()
    return bool(_list_files(file.parent, "--", file.name))


def is_forced(file: Path) -> bool:
    """Whether the file is in git though a rule ignores it, as after `git add -f`."""
    file = file.resolve()
    return bool(_list_files(file.parent, "--cached", "--ignored", "--exclude-standard", "--", file.name))


def is_ignored(file: Path) -> bool:
    """Whether git ignores the file. Outside a repository, whether it will once the folder becomes one."""
    file = file.resolve()
    query, name = ("check-ignore", "-z", "--stdin"), b"./" + os.fsencode(file.name)
    if repository_of(file.parent):
        return bool(run_git(file.parent, *query, stdin=name))
    with TemporaryDirectory() as empty:
        run_git(Path(empty), "--git-dir", empty, "init", "--bare")
        return bool(run_git(file.parent, "--git-dir", empty, "--work-tree", ".", *query, stdin=name))


def ignore(file: Path) -> bool:
    """Add a line for this file to the `.gitignore` beside it, where no other rule can outrank it.

    Returns whether that was needed. Nothing that the `.gitignore` already holds is changed.
    """
    file = file.resolve()
    file.parent.mkdir(parents=True, exist_ok=True)
    if is_ignored(file):
        return False
    path, line = file.parent / ".gitignore", b"/" + re.sub(rb"[\\*?\[ ]", rb"\\\g<0>", os.fsencode(file.name))
    text = path.read_bytes() if path.is_file() else b""
    if line in text.splitlines() and run_git(file.parent, "--version") is None:
        return False
    instead = f"Mend it, or add {file.name} to .git/info/exclude, and run this again."
    if path.is_symlink() or b"\0" in text:
        cause = "a link" if path.is_symlink() else "not UTF-8"
        raise BadInput(f"{file.name} is to stay out of git, but git cannot read {path}, which is {cause}. {instead}")
    end = b"\r\n" if b"\r\n" in text else b"\n"
    try:
        with path.open("ab") as rules:
            rules.write(end * (text[-1:] not in (b"", b"\n")) + line + end)
    except OSError as error:
        raise BadInput(f"{file.name} is to stay out of git, but {path}: {error.strerror}. {instead}") from None
    return True
