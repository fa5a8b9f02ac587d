"""Asks git, and the CI system around it, which branch a folder holds and whether that is the default one."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from evalclimb.core.git.command import git_text

_USUAL_NAMES = ("main", "master", "trunk", "develop")
_BRANCH_VARIABLES = (
    "GITHUB_HEAD_REF", "BUILDKITE_BRANCH", "CIRCLE_BRANCH", "BITBUCKET_BRANCH", "SYSTEM_PULLREQUEST_SOURCEBRANCH",
    "CHANGE_BRANCH", "BRANCH_NAME",
)  # fmt: skip
"""Where CI systems name the branch of a detached checkout. The last two are Jenkins's."""


class Checkout(NamedTuple):
    """The branch that a folder has checked out. With no repository or no commit, it counts as the default branch."""

    branch: str | None = None
    """None on the default branch. `HEAD` stands for a commit that is on no branch."""
    default: str | None = None
    """The name of the default branch, if it is known."""
    dirty: bool = False
    """A tracked file has changes that are not committed."""


class Head(NamedTuple):
    """What a folder has checked out, as a run records it. All is None outside a repository."""

    commit: str | None = None
    branch: str | None = None
    """None for a commit that neither git nor a CI system puts on one branch."""
    dirty: bool | None = None
    """A tracked file has changes that are not committed."""


def read_head(folder: Path) -> Head:
    if (commit := commit_of(folder, "HEAD")) is None:
        return Head()
    job, own = _ci_job(folder), _own_branch(folder)
    branch = (job.branch if job and job.commit in (None, commit) else None) or own
    branch = branch or next(filter(None, map(os.environ.get, _BRANCH_VARIABLES)), None)
    if branch is None and len(here := {*_branches(folder, "--points-at", "HEAD")} - {"HEAD"}) == 1:
        branch = here.pop()
    return Head(commit, branch, _is_dirty(folder))


def commit_of(folder: Path, ref: str) -> str | None:
    """The commit that a ref names. A CI job's clone has `main` only as `origin/main`, so that is tried too."""
    query = ("rev-parse", "--verify", "--quiet", "--end-of-options")
    found = (git_text(folder, *query, f"{name}^{{commit}}") for name in (ref, f"refs/remotes/origin/{ref}"))
    return next((commit for commit in found if commit and commit.isalnum()), None)


def lacks(folder: Path, ref: str, commit: str) -> bool:
    """Whether a commit is missing from the history of a ref. False where git cannot tell, as in a shallow clone."""
    if git_text(folder, "rev-parse", "--is-shallow-repository") != "false" or not (tip := commit_of(folder, ref)):
        return False
    found = commit_of(folder, commit)
    return not found or git_text(folder, "merge-base", found, tip) != found


def _own_branch(folder: Path) -> str | None:
    ref = git_text(folder, "symbolic-ref", "--quiet", "HEAD")
    return ref and ref.removeprefix("refs/heads/")


def _is_dirty(folder: Path) -> bool:
    return bool(git_text(folder, "status", "--porcelain", "--untracked-files=no", "--", ":/", ":(exclude).evalclimb"))


def checkout(folder: Path) -> Checkout:
    """Which branch this folder holds. What a CI job reports comes first, since its clone is shallow and detached."""
    head = git_text(folder, "rev-parse", "--verify", "--quiet", "HEAD")
    if job := _ci_job(folder):
        default = job.default or _default_branch(folder)
        # Some events name the default branch, and the job then checks out a pull request.
        as_started = None in (head, job.commit) or head == job.commit
        on_default = as_started and default is not None and job.branch == default
        return Checkout(None if on_default else (as_started and job.branch) or "HEAD", default)
    if head is None:
        unreadable = git_text(folder, "rev-parse", "--git-dir") is None
        in_repository = any((parent / ".git").exists() for parent in (folder, *folder.parents))
        return Checkout("HEAD" if unreadable and in_repository else None)
    branch, default = _own_branch(folder), _default_branch(folder)
    here = _branches(folder, "--points-at", "HEAD") if branch is None else [branch]
    return Checkout(None if default in here else branch or "HEAD", default, _is_dirty(folder))


def _branches(folder: Path, *filters: str) -> list[str]:
    """The names of local and remote branches, each without the name of its remote."""
    places = (("refs/heads", 2), ("refs/remotes", 3))
    listed = (
        git_text(folder, "for-each-ref", f"--format=%(refname:lstrip={n})", *filters, place) for place, n in places
    )
    return [name for names in listed for name in (names or "").split()]


def _default_branch(folder: Path) -> str | None:
    if target := git_text(folder, "symbolic-ref", "--quiet", "refs/remotes/origin/HEAD"):
        return target.removeprefix("refs/remotes/origin/")
    names = _branches(folder)
    # A clone of a single branch proves nothing, but a repository of one's own with a single branch has no other.
    only = names if len(names) == 1 and not git_text(folder, "remote") else []
    likely = (git_text(folder, "config", "init.defaultBranch"), *_USUAL_NAMES, *only)
    return next((name for name in likely if name in names), None)


class _CiJob(NamedTuple):
    branch: str | None
    default: str | None
    commit: str | None


def _ci_job(folder: Path) -> _CiJob | None:
    """What GitHub Actions or GitLab CI says that it checked out, if this folder is part of that."""
    get = os.environ.get
    if get("GITHUB_ACTIONS") and _within(folder, get("GITHUB_WORKSPACE")):
        ref = get("GITHUB_REF", "")
        branch = ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else None
        default = branch if get("GITHUB_EVENT_NAME") == "schedule" else None  # Schedules run only there.
        with suppress(OSError, ValueError, LookupError, TypeError):
            default = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())["repository"]["default_branch"]
        return _CiJob(_pull_request_branch(get("GITHUB_HEAD_REF"), default) or branch, default, get("GITHUB_SHA"))
    if get("GITLAB_CI") and _within(folder, get("CI_PROJECT_DIR")):
        default = get("CI_DEFAULT_BRANCH")
        branch = _pull_request_branch(get("CI_MERGE_REQUEST_SOURCE_BRANCH_NAME"), default) or get("CI_COMMIT_BRANCH")
        return _CiJob(branch, default, get("CI_COMMIT_SHA"))
    return None


def _pull_request_branch(source: str | None, default: str | None) -> str | None:
    """The branch of a pull request. A fork's own `main` is not ours, and no real branch has a colon in its name."""
    return f"fork:{source}" if source and source in (default, *_USUAL_NAMES) else source


def _within(folder: Path, workspace: str | None) -> bool:
    return not workspace or folder.resolve().is_relative_to(Path(workspace).resolve())
