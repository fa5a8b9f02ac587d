"""Stores that released versions wrote. Each must open, whole, in every later version. Never regenerate one."""

import shutil
from pathlib import Path

import pytest

from evalclimb.flows import baseline, compare, hillclimb, report, runs, sync, undo
from evalclimb.storage.runs import load_reads
from evalclimb.storage.sharing.uses import load_uses
from evalclimb.storage.store import Store
from support.evals import PROMPT, rows
from support.proposers import scripted

COUNTS = {
    "trials": 268,
    "grades": 268,
    "calls": 273,
    "results": 294,
    "cases": 60,
    "variants": 3,
    "rounds": 3,
    "runs": 4,
}


@pytest.fixture
def project(tmp_path):
    """A baseline, a nightly, a climb that kept a patch, and a `--fresh` baseline that ran out of budget."""
    shutil.unpack_archive(Path(__file__).with_name("format-1.tar.gz"), tmp_path)
    return tmp_path


def test_format_1_is_read_whole(project):
    assert {view: len(rows(project, f"FROM {view}")) for view in COUNTS} == COUNTS
    _, climb, night, first = runs(project)
    assert climb["headline"].startswith("merge") and first["headline"].startswith("40.0%")
    for run in (climb, night, first):
        assert report(project, run["run_id"]).is_relative_to(project)
    assert "parcel" in report(project, climb["run_id"]).read_text()
    assert compare(project, first["run_id"], night["run_id"]).gain.mean == 0


def test_format_1_is_built_on(project, provider):
    provider.behave = scripted()
    unfinished, sides = runs(project)[0], rows(project, "SELECT id, split FROM cases ORDER BY id")
    assert undo(project) == ["prompt.md"] and (project / "prompt.md").read_text() == PROMPT
    # Format 1 did not record the endpoint that answered, so only an unfinished run keeps its trials.
    assert (baseline(project).score.mean, len(provider.requests)) == (pytest.approx(0.4), 60)
    hillclimb(project)
    assert rows(project, "SELECT id, split FROM cases ORDER BY id") == sides
    provider.requests.clear()
    assert baseline(project, fresh=True).run_id == unfinished["run_id"]
    assert 0 < len(provider.requests) < 60


def test_format_2_is_read_whole(tmp_path):
    """A baseline, a nightly and a climb that merged. One case has three turns, which are stored once."""
    shutil.unpack_archive(Path(__file__).with_name("format-2.tar.gz"), tmp_path)
    counts = [len(rows(tmp_path, f"FROM {view}")) for view in COUNTS]
    assert counts == [210, 210, 221, 240, 60, 2, 1, 3]
    turns = rows(tmp_path, "SELECT DISTINCT json_array_length(request, 'messages') FROM calls WHERE label = 't0'")
    assert sorted(turns) == [(1,), (3,), (5,)]
    assert "parcel" in report(tmp_path).read_text()


def test_format_3_and_its_remote_are_read_whole(tmp_path):
    """A baseline, a climb that merged, `failures --all` and a verdict. A new clone gets them from the remote."""
    shutil.unpack_archive(Path(__file__).with_name("format-3.tar.gz"), tmp_path)
    project = tmp_path / "project"
    clone = shutil.copytree(project, tmp_path / "clone", ignore=shutil.ignore_patterns(".evalclimb"))
    assert len(sync(clone).received) == 3
    counts = "SELECT " + ", ".join(f"(SELECT count(*) FROM {view})" for view in COUNTS)
    for folder in project, clone:
        assert rows(folder, counts) == [(210, 210, 213, 240, 60, 2, 1, 3)]
        assert (len(load_uses(Store(folder))), len(load_reads(Store(folder)))) == (2, 9)
