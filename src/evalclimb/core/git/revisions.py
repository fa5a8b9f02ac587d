"""Finds how a commit differs from the working tree, and writes out its version of those files.

Nothing here writes to the working tree, the index, the stash or any other part of the repository.
"""

import filecmp
import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from evalclimb.core.errors import BadInput
from evalclimb.core.git.branches import checkout, commit_of
from evalclimb.core.git.command import git_text, run_git
from evalclimb.core.git.ignored import repository_of

_NO_FILE, _SUBMODULE = "000000", "160000"
_OWN_INDEX = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false", "-c", f"core.hooksPath={os.devnull}")
"""Settings under which an index of our own is one whole file, and writing it starts no hook."""


class Revision(NamedTuple):
    """A commit to compare with."""

    ref: str
    """The commit's name, as the user gave it."""
    commit: str
    top: Path
    """The top of the working tree."""

    @property
    def ahead(self) -> int:
        """How many of its commits the working tree lacks. It is 0 where a shallow clone cannot tell."""
        if not git_text(self.top, "merge-base", "HEAD", self.commit):
            return 0
        return int(git_text(self.top, "rev-list", "--count", f"HEAD..{self.commit}") or 0)

    def contents(self) -> dict[str, str]:
        """The mode and git's hash of each of its files and submodules, by name from the top."""
        listed = (line.partition("\t") for line in _ask(self.top, "ls-tree", "-r", "-z", self.commit))
        return {name: content for content, _, name in listed}


def find_revision(folder: Path, ref: str | None) -> Revision:
    """The commit that a ref names in this folder's repository. With no ref, that of the default branch."""
    if (top := repository_of(folder)) is None:
        raise BadInput(
            f"{folder} is in no repository that git can read, so there is no earlier version to compare with. Commit "
            "the app before you edit it. Or run `baseline` before and after the edit, and `compare` those two runs."
        )
    if not (ref := checkout(folder).default if ref is None else ref):
        raise BadInput("Name the branch, tag or commit to compare with, as in `--against main`.")
    if commit := commit_of(top, ref):
        return Revision(ref, commit, top)
    fix = "Name a branch, a tag or a commit."
    if git_text(top, "rev-parse", "--is-shallow-repository") == "true":
        name = ref.removeprefix("origin/")
        fetch = "--unshallow" if {"~", "^"} & {*ref} else f"--depth=1 origin {name}:refs/remotes/origin/{name}"
        fix = f"This clone is shallow, so fetch it first: `git fetch {fetch}`."
    elif commit_of(top, "HEAD") is None:
        fix = "This repository has no commit yet. Commit the app before you edit it."
    raise BadInput(f"git knows no commit `{ref}` in {top}. {fix}")


class Differences(NamedTuple):
    """The files in which a commit and the working tree differ, by their names from the repository's top."""

    tracked: list[str]
    untracked: list[str]
    """New files that have not been added to git, and that it does not ignore."""


def export_differences(top: Path, commit: str, into: Path) -> Differences:
    """Write the commit's version of each file that differs into a folder. A file that it lacks is only named."""
    fields = _ask(top, "diff-index", "--raw", "-z", "--no-renames", "--ignore-submodules=none", commit, "--")
    held: list[str] = []
    found = Differences([], [])
    for change, name in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old_id, *_ = change.removeprefix(":").split()
        if _SUBMODULE in (old_mode, new_mode) and os.path.lexists(top / name / ".git"):
            inner = _export_submodule(top / name, old_id if old_mode == _SUBMODULE else None, into / name)
            for names, inner_names in zip(found, inner, strict=True):
                names += (f"{name}/{inner_name}" for inner_name in inner_names)
        elif old_mode not in (_NO_FILE, _SUBMODULE):
            held.append(name)
        elif new_mode not in (_NO_FILE, _SUBMODULE):
            found.tracked.append(name)
    _write_out(top, commit, held, into)
    # git lists every file whose time differs from the index's, since looking closer would rewrite the index.
    found.tracked.extend(name for name in held if not _is_same(into / name, top / name))
    others = {*_ask(top, "ls-files", "-z", "--others", "--exclude-standard")} - {*held}
    found.untracked.extend(sorted(name for name in others if not name.endswith("/")))
    return found


def _export_submodule(folder: Path, commit: str | None, into: Path) -> Differences:
    """With no commit, the submodule is new, and so is each of its files."""
    if commit and not commit_of(folder, commit):
        raise BadInput(
            f"The submodule {folder} lacks commit {commit[:8]}, which the version to compare with uses. "
            f"Fetch it: `git -C {folder} fetch origin {commit}`."
        )
    return export_differences(folder, commit or git_text(folder, "hash-object", "-t", "tree", "--stdin") or "", into)


def _ask(top: Path, *arguments: str) -> list[str]:
    """The fields that git prints with `-z`. A failure must not pass for an answer of "no difference"."""
    if (printed := run_git(top, *arguments)) is None:
        raise BadInput(f"`git {arguments[0]}` failed in {top}. Check that `git status` works there.")
    return os.fsdecode(printed).split("\0")[:-1]


def _write_out(top: Path, commit: str, names: Sequence[str], into: Path) -> None:
    """Write files as a checkout would: with their modes, links, line endings and filters."""
    if not names:
        return
    with TemporaryDirectory() as scratch:
        index, listed = Path(scratch, "index"), os.fsencode("\0".join(names))
        run_git(top, *_OWN_INDEX, "read-tree", commit, index=index)
        run_git(top, *_OWN_INDEX, "checkout-index", f"--prefix={into}/", "-z", "--stdin", stdin=listed, index=index)
    if missing := next((name for name in names if not os.path.lexists(into / name)), None):
        raise BadInput(f"git cannot give {missing} of commit {commit[:8]}. Fetch that commit whole, and try again.")


def _is_same(old: Path, new: Path) -> bool:
    if old.is_symlink() or new.is_symlink():
        return old.is_symlink() and new.is_symlink() and old.readlink() == new.readlink()
    return new.is_file() and os.access(old, os.X_OK) == os.access(new, os.X_OK) and filecmp.cmp(old, new, shallow=False)
