"""An app can write anything in its workspace, and no write reaches the user's files or the next trial."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from evalclimb.apps import open_app, read_variant
from evalclimb.apps.isolation.workspaces import layout, workspace
from evalclimb.climb.proposers.programs.command import CommandProposer
from evalclimb.core.evidence import Evidence
from evalclimb.core.records import AppInput, Attachment
from support.apps import Scripted, answers, make_eval, outputs, patch, write_files
from support.sandboxes import every_kind, needs_supervisor

kind = every_kind
pytestmark = needs_supervisor
SHELL = {"command": ["sh"]}
"""Runs each input as a script."""


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """A project with one of everything that a workspace does not simply copy."""
    monkeypatch.setattr(layout, "MOST_FILES", 12)
    monkeypatch.setattr(layout, "MOST_BYTES", 400_000)
    files = {f"data/{part}/{n}.txt": "old" for part in "ab" for n in range(8)}
    files |= {
        "shared.bin": "s" * 300_000,
        "huge.bin": "h" * 500_000,
        "node_modules/x/index.js": "old",
        "small.txt": "old",
    }
    write_files(tmp_path / "shop", files)
    write_files(tmp_path, {f"far/{n}.txt": "old" for n in range(8)} | {"near/a.txt": "old", "one.txt": "old"})
    for name, target in {"far": "../far", "near": "../near", "one.txt": "../one.txt", "same.txt": "small.txt"}.items():
        (tmp_path / "shop" / name).symlink_to(target)
    return tmp_path / "shop"


def everything(folder):
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mode) for path in folder.rglob("*")}


FILES = "data/a/1.txt shared.bin huge.bin node_modules/x/index.js far/1.txt near/a.txt one.txt same.txt ../far/2.txt"
LOOK = f"cksum {FILES}; find -L . -type f -printf '%p %m\\n' | sort"


@pytest.mark.slow
def test_every_kind_of_write_works_and_reaches_neither_the_user_nor_the_next_trial(shop, kind, monkeypatch):
    if kind == "landlock":
        monkeypatch.setattr(workspace, "_MANY", 0)  # Small files are shared too.
    writes = {
        f"for f in {FILES}; do echo new > $f && cat $f; done | uniq -c | xargs": "9 new",
        f"for f in {FILES}; do echo + >> $f && tail -c 3 $f; done | xargs": "d+ s+ h+ d+ d+ d+ d+ d+ d+",
        f"chmod 700 {FILES} && truncate -s 1 {FILES} && cat {FILES}": "oshoooooo",
        "sed -i s/old/new/ data/b/1.txt && mv data/b/1.txt far/ && cp far/1.txt data/a/ && cat data/a/1.txt": "new",
        "mkdir -p data/a/x/y && cd data/b && echo new > 9.txt && cat ../../data/b/9.txt": "new",
        "rm -r data/a node_modules/x far/* && ls data node_modules far | xargs": "data: b far: node_modules:",
        "mv data moved && echo new > moved/a/1.txt && cat moved/a/1.txt": "new",
        "ln huge.bin h && echo new > h; ln shared.bin s && echo new > s; cat h s | xargs": "new new",
    }
    eval = make_eval(shop, SHELL)
    before = everything(shop.parent)
    linked, first, *found = outputs(eval, ["find . -type l", LOOK, *(x for write in writes for x in (write, LOOK))])
    assert {"./node_modules", "./far"} <= set(linked.split())
    assert found[::2] == list(writes.values())
    assert found[1::2] == [first] * len(writes)
    assert everything(shop.parent) == before


def test_a_warm_function_writes_large_files_linked_data_and_a_database(shop, kind):
    source = """
        import pathlib, shutil, sqlite3
        def run(text):
            seen = [len(pathlib.Path(name).read_text()) for name in ("huge.bin", "shared.bin", "data/b/1.txt")]
            for name in ("huge.bin", "shared.bin", "data/b/1.txt"):
                with open(name, "r+") as file:
                    file.truncate(1)
            with sqlite3.connect("store/kb.db") as db:
                db.execute("insert into t values ('')")
                return [*seen, db.execute("select count(*) from t").fetchone()[0]]
    """
    eval = make_eval(shop, {"python": "app.py:run"}, {"app.py": source, **{f"store/{n}": "" for n in range(20)}})
    with closing(sqlite3.connect(shop / "store/kb.db")) as db:
        db.executescript("create table t (x); insert into t values (zeroblob(600000))")
    before = everything(shop.parent)
    assert outputs(eval, ["x"] * 3) == ["[500000, 300000, 3, 2]"] * 3
    assert everything(shop.parent) == before


def test_a_cases_files_and_an_end_state_may_be_in_linked_data(shop):
    inputs = ["cat data/a/1.txt; echo new > data/b/new.txt", "cat data/a/1.txt data/b/*.txt"]
    given, after = answers(make_eval(shop, SHELL), inputs, files={0: {"data/a/1.txt": "case"}})
    assert (given.output, given.files) == ("case", {"data/a/1.txt": "case", "data/b/new.txt": "new\n"})
    assert (after.output, after.files) == ("old" * 9, {})


def test_hidden_files_editable_files_and_linked_data_cannot_be_written_by_their_own_paths(shop, kind):
    eval = make_eval(shop, SHELL, {".evalclimb/part": "old"}, hillclimb={"editable": ["prompt.md"]})
    names = " ".join(
        str(shop / x) for x in ("cases.jsonl", "eval.yaml", ".evalclimb/part", "prompt.md", "data/a/1.txt")
    )
    script = f"""
        for f in {names} {shop}/huge.bin $(realpath node_modules/x/*) {shop}/corrections.jsonl; do
            echo x > $f; echo x > x; mv x $f; ln -s $f l; echo x >> l; rm -f l $f; chmod 0 $f
        done; mv {shop} {shop}-moved; echo x > cases.jsonl; cat cases.jsonl
    """
    before = everything(shop.parent)
    assert outputs(eval, [script]) == ["x"]
    assert everything(shop.parent) == before


def test_a_proposer_cannot_write_the_users_editable_files(tmp_path, kind):
    climb = {"proposer": {"command": ["sh", "-c", f"echo x > {tmp_path}/prompt.md; echo new > prompt.md"]}}
    eval = make_eval(tmp_path, {"model": "m"}, {"prompt.md": "old"}, hillclimb=climb)
    evidence = Evidence.model_construct(files={"prompt.md": "old"}, settings={}, editable_settings=[])
    assert asyncio.run(CommandProposer(eval).propose(evidence, Scripted())).files == {"prompt.md": "new\n"}
    assert (tmp_path / "prompt.md").read_text() == "old"


@pytest.mark.slow
def test_an_editable_file_named_by_its_absolute_path_is_the_variants(tmp_path, kind):
    source = f"""
        import importlib.util, os
        def run(text):
            spec = importlib.util.spec_from_file_location("rules", "{tmp_path}/rules.py")
            spec.loader.exec_module(rules := importlib.util.module_from_spec(spec))
            return rules.WORD + os.popen("cat {tmp_path}/prompt.md").read()
    """
    files = {"app.py": source, "rules.py": "WORD = 'old '", "prompt.md": "old"}
    app = {"python": "app.py:run", "env": {"PYTHONDONTWRITEBYTECODE": ""}}
    eval = make_eval(tmp_path, app, files, hillclimb={"editable": ["prompt.md", "rules.py"]})
    patched = patch(read_variant(eval), {"prompt.md": "new", "rules.py": "WORD = 'new '"})
    for variant, word in ((patched, "new new"), (None, "old old"), (patched, "new new")):
        assert outputs(eval, ["x"], variant=variant) == [word]


def test_a_new_file_beside_the_answers_can_be_read_back(tmp_path, kind):
    source = f"""
        import os, sqlite3
        def run(text):
            os.mkdir("{tmp_path}/out")
            sqlite3.connect("{tmp_path}/out/new.db").execute("create table t (x)")
            open("{tmp_path}/new.txt", "w").write(text)
            return open("{tmp_path}/new.txt").read()
    """
    assert outputs(make_eval(tmp_path, {"python": "app.py:run"}, {"app.py": source}), ["x"]) == ["x"]


def test_attachments_are_at_their_names_inside_the_workspace_for_one_trial(tmp_path):
    write_files(tmp_path, {"stored": "scan"})
    names = ["scans/a.txt", "../b.txt", "../../../c.txt", str(tmp_path / "d.txt")]
    attached = tuple(Attachment(name, str(tmp_path / "stored"), "") for name in names)
    eval = make_eval(tmp_path / "eval", SHELL)

    async def both():
        app = open_app(eval, read_variant(eval))
        script = "cat scans/a.txt ../b.txt c.txt d.txt; true"
        found = [await app.answer(AppInput(script, {}, "a", 0, given), Scripted()) for given in (attached, ())]
        await app.close()
        return [(answer.output, answer.files) for answer in found]

    assert asyncio.run(both()) == [("scan" * 4, {}), ("", {})]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["eval", "stored"]
