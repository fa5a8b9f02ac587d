"""What differs between a commit and the working tree, and what a run records of its checkout."""

import os

import pytest

from evalclimb.core.errors import BadInput
from evalclimb.core.git.branches import read_head
from evalclimb.core.git.revisions import export_differences, find_revision
from support.git import commit, git, state, write


@pytest.fixture
def repo(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("GITHUB_", "GITLAB_")) or "BRANCH" in name]:
        monkeypatch.delenv(name)
    write(
        tmp_path / "repo",
        {"same.md": "a", "edited.md": "old", "gone é*.md": "gone", "run.sh": "", ".gitignore": "*.key"},
    )
    (tmp_path / "repo/link").symlink_to("same.md")
    commit(tmp_path / "repo")
    return tmp_path / "repo"


def test_only_real_differences_are_named_and_nothing_is_touched(repo, tmp_path):
    write(repo, {"edited.md": "stashed"})
    git(repo, "stash")
    write(repo, {"edited.md": "staged", "added.md": "new"})
    git(repo, "add", "-A")
    write(repo, {"edited.md": "new", "new/untracked.md": "new", "secret.key": "ignored"})
    for name in ("gone é*.md", "link"):
        (repo / name).unlink()
    (repo / "link").symlink_to("edited.md")
    (repo / "run.sh").chmod(0o755)
    os.utime(repo / "same.md", (1, 1))
    before, out = state(repo), tmp_path / "out"
    found = export_differences(repo, find_revision(repo, None).commit, out)
    assert sorted(found.tracked) == ["added.md", "edited.md", "gone é*.md", "link", "run.sh"]
    assert found.untracked == ["new/untracked.md"] and state(repo) == before
    assert [(out / name).read_text() for name in ("edited.md", "gone é*.md")] == ["old", "gone"]
    assert (out / "link").readlink().name == "same.md" and not os.access(out / "run.sh", os.X_OK)
    assert not (out / "added.md").exists()


def test_submodules_are_looked_into(repo, tmp_path):
    write(tmp_path / "prompts", {"p.md": "one", "q.md": "same"})
    commit(tmp_path / "prompts")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", tmp_path / "prompts", "shared")
    without, with_it = git(repo, "rev-parse", "HEAD"), commit(repo)
    write(repo, {"shared/p.md": "two"})
    commit(repo / "shared")
    write(repo, {"shared/new.md": ""})
    assert export_differences(repo, with_it, tmp_path / "a") == (["shared/p.md"], ["shared/new.md"])
    assert (tmp_path / "a/shared/p.md").read_text() == "one"
    assert export_differences(repo, without, tmp_path / "b").tracked == [".gitmodules", "shared/p.md", "shared/q.md"]


def test_a_shallow_detached_clone_is_told_what_to_fetch(repo, tmp_path, monkeypatch):
    main = git(repo, "rev-parse", "HEAD")
    git(repo, "checkout", "-b", "topic")
    tip = commit(repo)
    git(tmp_path, "clone", "--depth=1", "--branch=topic", repo.as_uri(), clone := tmp_path / "clone")
    git(clone, "checkout", "--detach")
    with pytest.raises(BadInput, match="shallow") as refusal:
        find_revision(clone, "main")
    git(clone, *str(refusal.value).split("`")[-2].split()[1:])
    assert (find_revision(clone, "main").commit, find_revision(clone, "main").ahead) == (main, 0)
    assert read_head(clone) == (tip, "topic", False)
    monkeypatch.setenv("GITHUB_HEAD_REF", "pull-request")
    write(clone, {"same.md": "edited"})
    assert read_head(clone) == (tip, "pull-request", True)


def test_a_bad_ref_or_no_repository_is_refused(repo, tmp_path):
    for ref in ("nowhere", "--all", "HEAD:same.md", "^HEAD"):
        with pytest.raises(BadInput, match="knows no commit"):
            find_revision(repo, ref)
    with pytest.raises(BadInput, match="no repository"):
        find_revision(tmp_path, "main")
    assert read_head(tmp_path) == (None, None, None)
