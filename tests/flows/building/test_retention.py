"""Text that git does not commit is not committed by way of our files."""

import json
import subprocess

import pytest

from evalclimb.core.building import Answers
from evalclimb.core.errors import BadInput, Unfinished
from evalclimb.core.git.ignored import ignore, is_ignored
from evalclimb.core.settings.cases import Source
from evalclimb.flows import build_eval
from evalclimb.loading import load_eval
from evalclimb.tasks.interview.resampling import sample_again
from evalclimb.tasks.interview.retention import keep_out_of_git, keep_with_the_cases, why_private
from evalclimb.tasks.runtime.console import use_console
from evalclimb.tasks.runtime.orchestration.flow import redacted_flow
from support.evals import MODEL, PROMPT, tickets, write_eval
from support.interview import LEAVE, User, lines
from support.provider import system_of


@pytest.fixture(autouse=True)
def global_rules(tmp_path, monkeypatch):
    (tmp_path / "config").write_text(f"[core]\nexcludesFile = {tmp_path / 'global'}\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    return tmp_path / "global"


@pytest.fixture
def repo(tmp_path):
    (tmp_path / "repo" / "app").mkdir(parents=True)
    git(tmp_path / "repo", "init")
    return tmp_path / "repo"


def git(folder, *words):
    return subprocess.run(["git", *words], cwd=folder, capture_output=True, text=True).stdout


def leaks(folder):
    git(folder, "init")
    git(folder, "add", "-A")
    return git(folder, "grep", "-l", "--cached", "insulin").split()


def log(path, count=6):
    path.parent.mkdir(parents=True, exist_ok=True)
    requests = [
        {"model": MODEL, "system": "Sell insulin.", "messages": [{"role": "user", "content": f"insulin {t['input']}"}]}
        for t in tickets(count)
    ]
    path.write_text("".join(json.dumps({"request": one, "response": "insulin"}) + "\n" for one in requests))


@pytest.mark.parametrize(
    ("rules", "text"),
    [
        (".gitignore", "logs/"),
        ("app/.gitignore", "*.jsonl\n!b.jsonl"),
        ("app/logs/old/.gitignore", "*"),
        (".git/info/exclude", "a.*"),
        ("../global", "old"),
    ],
)
def test_git_says_which_sources_are_private(repo, rules, text):
    for name in ("old/a.jsonl", "b.jsonl"):
        log(repo / "app/logs" / name)
    assert not why_private([Source(path="logs")], repo / "app")
    (repo / rules).write_text(text)
    assert why_private([Source(path="logs")], repo / "app").startswith("git ignores logs/")
    git(repo, "add", "-f", "app/logs")
    assert not why_private([Source(path="logs")], repo / "app")


def test_a_source_outside_the_repository_is_private(repo):
    for name in ("../far.jsonl", "other/own.jsonl"):
        log(repo / name)
    git(repo / "other", "init")
    (repo / "link.jsonl").symlink_to(repo.parent / "far.jsonl")
    for name in ("../far.jsonl", "link.jsonl", "other/own.jsonl"):
        assert why_private([Source(path=name)], repo) == f"{name} is outside the repository"


@pytest.mark.parametrize("before", [b"", b"a", b"a\r\nb\r\n", b"\xef\xbb\xbf# caf\xe9\n", b"/c[1] *.jsonl\n!*.jsonl\n"])
@pytest.mark.parametrize("place", ["repo/app", "no repository"])
def test_one_line_is_added_and_it_names_that_file_alone(repo, before, place):
    (folder := repo.parent / place).mkdir(exist_ok=True)
    (folder / ".gitignore").write_bytes(before)
    assert [ignore(folder / "c[1] *.jsonl") for _ in "12"] == [True, False]
    after = (folder / ".gitignore").read_bytes()
    assert after.startswith(before) and after.splitlines()[:-1] == before.splitlines()
    assert is_ignored(folder / "c[1] *.jsonl") and not is_ignored(folder / "c1 x.jsonl")


def test_what_git_would_not_ignore_is_refused_and_left_alone(repo):
    (repo / "labels.jsonl").write_text("")
    git(repo, "add", "-A")
    with pytest.raises(BadInput, match="git rm --cached labels"):
        keep_out_of_git(repo, ["labels.jsonl"], "why")
    (repo / ".gitignore").write_text("a\n", "utf-16")
    (repo / "app/.gitignore").symlink_to(repo / "labels.jsonl")
    for folder, cause in ((repo, "not UTF-8"), (repo / "app", "a link")):
        with pytest.raises(BadInput, match=cause):
            keep_out_of_git(folder, ["cases.jsonl"], "why")
    assert (repo / ".gitignore").read_text("utf-16") == "a\n" and not (repo / "labels.jsonl").read_text()


def test_without_git_the_line_is_still_added_once(repo, monkeypatch):
    monkeypatch.setenv("PATH", str(repo))
    log(repo / "log.jsonl")
    assert why_private([Source(path="log.jsonl")], repo)
    assert [ignore(repo / "cases.jsonl") for _ in "12"] == [True, False]


def quoting_model(request):
    if "You write the rubric" in system_of(request):
        return json.dumps({"claims": ["The answer prices the insulin."]})
    return "insulin" if request["model"] == MODEL else json.dumps({"claim_1": {"reason": "", "holds": True}})


@pytest.mark.slow
@pytest.mark.parametrize("app", ["logged-prompt", "logged"])
def test_no_file_of_a_build_commits_an_ignored_log(repo, provider, app):
    provider.behave = quoting_model
    log(repo / "app/logs/a.jsonl", 3)
    (repo / ".gitignore").write_text("logs/\n")
    with use_console(user := User()):
        result = build_eval(repo / "app", Answers(app=app, baseline="no", synthesize=0))
    assert all("insulin" in (repo / "app" / name).read_text() for name in [*result.files, "labels.jsonl"])
    assert not leaks(repo) and (repo / ".gitignore").read_text() == "logs/\n"
    assert any("git ignores logs/a.jsonl" in text and "git add -f cases.jsonl" in text for text in user.told)


FREE = {"app": "logged", "logged_answers": "accept", "baseline": "no"}


@pytest.mark.slow
def test_a_folder_that_becomes_a_repository_later(tmp_path):
    log(tmp_path / "app/logs/a.jsonl")
    build_eval(tmp_path / "app", Answers(**FREE), yes=True)
    assert leaks(tmp_path / "app") == ["logs/a.jsonl"]


@pytest.mark.slow
@pytest.mark.parametrize(("rules", "retention"), [("", None), ("logs/", "commit")])
def test_cases_are_committed_with_their_sources_or_on_purpose(repo, rules, retention):
    log(repo / "logs/a.jsonl")
    (repo / ".gitignore").write_text(rules)
    build_eval(repo, Answers(**FREE, retention=retention), yes=True)
    assert "cases.jsonl" in leaks(repo) and (repo / ".gitignore").read_text() == rules


@pytest.mark.slow
def test_commit_said_of_one_source_does_not_cover_a_private_one(repo):
    log(repo / "open.jsonl")
    log(repo.parent / "far.jsonl")
    with use_console(User(review=[LEAVE])), pytest.raises(Unfinished):
        build_eval(repo, Answers(**FREE, source=["open.jsonl"]))
    build_eval(repo, Answers(**FREE, source=["../far.jsonl"]), yes=True)
    assert leaks(repo) == ["open.jsonl"]


def test_corrections_stay_out_of_git_when_the_cases_do(repo):
    eval = load_eval(write_eval(repo, tickets(2)))
    keep_with_the_cases(eval, "corrections.jsonl")
    assert not is_ignored(repo / "corrections.jsonl")
    (repo / ".gitignore").write_text("cases.*")
    keep_with_the_cases(eval, "corrections.jsonl")
    assert is_ignored(repo / "corrections.jsonl")


@redacted_flow
def pipeline_sampling(eval_path, review, yes):
    return sample_again(eval_path, review, yes)[1]


@pytest.mark.slow
def test_resampling_keeps_an_ignored_log_out_of_git_and_keeps_the_users_changes(repo):
    path = write_eval(repo, [{"input": "hello", "expected": "hi"}], prompt=PROMPT)
    path.write_text(path.read_text().replace("cases.jsonl", "{path: cases.jsonl, sample: {sources: [logs]}}"))
    (repo / ".gitignore").write_text("logs\n")
    log(repo / "logs/a.jsonl", 2)
    assert pipeline_sampling(path, "expect 1 := [1]", True).added == 0
    log(repo / "logs/a.jsonl", 3)
    assert pipeline_sampling(path, "accept; approve", True).added == 3
    assert [1] in [row["expected"] for row in lines(repo / "cases.jsonl")] and not leaks(repo)

    git(repo, "add", "-f", "cases.jsonl")
    log(repo / "logs/a.jsonl", 4)
    with use_console(user := User()):
        assert pipeline_sampling(path, None, False).added == 0
    assert any("will be committed with it" in text for text in user.told)
    assert pipeline_sampling(path, "accept; approve", True).added == 1


def test_a_flag_does_not_add_an_ignored_log_to_committed_cases(repo):
    path = write_eval(repo, [{"input": "hello", "expected": "hi"}], prompt=PROMPT)
    path.write_text(path.read_text().replace("cases.jsonl", "{path: cases.jsonl, sample: {sources: [logs]}}"))
    (repo / ".gitignore").write_text("logs\n")
    git(repo, "add", "-A")
    log(repo / "logs/a.jsonl", 2)
    with pytest.raises(BadInput, match=r"cases\.jsonl is in git.*git rm --cached"):
        pipeline_sampling(path, "accept; approve", True)
    assert not leaks(repo)
    (repo / ".gitignore").write_text("logs\ncases.jsonl\n")
    assert pipeline_sampling(path, "accept; approve", True).added == 2
