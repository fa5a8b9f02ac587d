"""Machines that share a real S3 server. `test_real_server.py` runs these tests where there is only loopback."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from evalclimb.flows import apply, compare, report, sync
from evalclimb.storage.runs import load_splits
from evalclimb.storage.sharing.uses import load_uses
from evalclimb.storage.store import Store
from support.evals import cli, cli_json, tickets, write_eval
from support.proposers import append, scripted
from support.sharing.machines import from_archive, history
from support.sharing.s3 import BUCKET, VARIABLES, s3_server
from support.sharing.writers import PROCESSES, sync_until_killed, write_at_once


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as process:
        yield process


@pytest.fixture
def remote(server, tmp_path):
    return f"s3://{BUCKET}/{tmp_path.name}"


def killed(folder, writes):
    process = PROCESSES.Process(target=sync_until_killed, args=(folder, writes))
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def whole_runs(folder):
    """The runs that a store shows without syncing. Each must have all its results, transcripts, cases and variants."""
    found = Store(folder).rows("""
        SELECT run.run_id, count(r.trial_id), count(t.trial_id), count(g.grade_id), count(v.variant),
            bool_and(run.cases IN (SELECT version FROM {cases}))
        FROM {runs} run LEFT JOIN {results} r USING (run_id) LEFT JOIN {trials} t ON t.trial_id = r.trial_id
        LEFT JOIN {grades} g ON g.grade_id = r.grade_id LEFT JOIN {variants} v ON v.variant = r.variant GROUP BY 1
    """)
    assert all(counts[0] and len(set(counts)) == 1 and has_cases for _, *counts, has_cases in found), found
    return len(found)


def test_kills_on_the_way_leave_both_sides_sound(tmp_path, remote):
    sender = from_archive(tmp_path / "sender", 2, remote)
    watcher, receiver = (from_archive(tmp_path / name, 2, remote, history=False) for name in ("watcher", "receiver"))
    sent, received = set(), set()
    for writes in count(2, 2):
        if not killed(sender, writes):
            break
        sync(watcher)
        sent.add(whole_runs(watcher))
    for writes in count(6, 2):
        if not killed(receiver, writes):
            break
        received.add(whole_runs(receiver))
    assert 0 in sent & received and sent & {1, 2} and received & {1, 2}, (
        "kills fell inside the first run and a later one"
    )
    assert history(sender) == history(watcher) == history(receiver)
    assert whole_runs(receiver) == 3


def test_writers_at_once_lose_nothing_and_share_no_first_try(tmp_path, remote):
    sides = ["sealed", "train", "test", "sealed"]
    folders = [write_eval(tmp_path / f"m{n}", tickets(2), remote=remote).parent for n in range(len(sides))]
    barrier, numbers = PROCESSES.Barrier(len(sides)), PROCESSES.Queue()
    writers = [
        PROCESSES.Process(target=write_at_once, args=(*one, barrier, numbers))
        for one in zip(folders, sides, strict=True)
    ]
    [writer.start() for writer in writers]
    assert [writer.join() or writer.exitcode for writer in writers] == [0] * len(sides)
    assert all(number >= least for least, number in enumerate(sorted(numbers.get() for _ in sides), 1))
    [sync(folder) for folder in folders * 2]
    for store in map(Store, folders):
        assert load_splits(store) == {"contested": "train"} | {f"m{n}": side for n, side in enumerate(sides)}
        assert load_uses(store) == load_uses(Store(folders[0])) and len(load_uses(store)) == len(sides)


def test_two_climbs_at_once_end_in_one_history(tmp_path, remote, provider):
    provider.behave = scripted(append("parcel -> shipping\ncrash -> bugs\n"))
    settings = {"remote": remote, "hillclimb": {"rounds": 1}}
    a, b, c = (write_eval(tmp_path / name, tickets(60), seed=n, **settings) for n, name in enumerate("abc"))
    with ThreadPoolExecutor() as pool:
        climbs = list(pool.map(lambda path: cli_json("hillclimb", path, "--patch-only"), (a, b)))
    assert sorted(climb["details"]["attempt"] for climb in climbs) in ([1, 2], [2, 2])
    assert len(sync(c).received) == 2 and history(a) == history(b) == history(c)
    first, second = (climb["run_id"] for climb in climbs)
    assert "parcel" in report(c, first).read_text() and compare(c, first, second).gain.mean == 0
    assert apply(c, second).applied == ["prompt.md"] and "parcel" in (c.parent / "prompt.md").read_text()
    stored = [path.read_bytes() for path in (c.parent / ".evalclimb").rglob("*") if path.is_file()]
    assert not any(VARIABLES[name].encode() in data for name in VARIABLES if "KEY" in name for data in stored)


def test_a_wrong_key_and_a_server_that_hangs_are_said(tmp_path, remote, server):
    path = write_eval(tmp_path, tickets(2), remote=remote)
    refused = cli("sync", path, env={"AWS_SECRET_ACCESS_KEY": "another-dummy"})
    assert (
        refused.returncode == 3 and "SignatureDoesNotMatch" in refused.stderr and "dummy" not in refused.stderr.lower()
    )
    os.kill(server.pid, signal.SIGSTOP)
    try:
        listed = cli("runs", path, timeout=60)
    finally:
        os.kill(server.pid, signal.SIGCONT)
    assert listed.returncode == 0 and "cannot be reached" in listed.stderr
