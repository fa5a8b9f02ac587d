"""Syncing a year of nightlies through a real S3 server: python benchmarks/runner/remote.py [CASES]

It needs SeaweedFS's `weed` on the PATH, and runs itself again in a network namespace that has only loopback.
"""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from bench import EVALCLIMB, bench
from big_store import NIGHTS, fill_year

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from evalclimb.storage.runs import list_runs
from evalclimb.storage.sharing.levels import load_level, move_levels
from evalclimb.storage.store import Store
from evalclimb.tasks.offline.syncing import sync
from support.sharing.machines import configure
from support.sharing.s3 import BUCKET, run_isolated, s3_server


def measure(cases: int, server_folder: Path) -> None:
    with s3_server(server_folder), bench() as on:
        # A bench drops these. Without the server's address and keys, the client would look for a cloud's.
        on.env |= {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
        first = on.eval(cases)
        clone = Path(shutil.copytree(first, on.scratch / "clone"))
        on.run([EVALCLIMB, "nightly", "eval.yaml"], first)
        fill_year(first / ".evalclimb")
        level = load_level(store := Store(first), "eval.yaml")
        for run in list_runs(store):  # Each night holds the level.
            move_levels(store, "eval.yaml", {None: level}, {None: level.model_copy(update={"last": run.run_id})}, False)

        def show(what: str, command: str, folder: Path) -> None:
            took = on.run([EVALCLIMB, command, "eval.yaml"], folder)
            print(f"{took.seconds:6.2f} s  {took.cpu:6.2f} s of CPU  {took.megabytes:4.0f} MB  {what}", flush=True)

        show("`runs`, with no remote", "runs", first)
        for folder in first, clone:
            configure(folder, remote=f"s3://{BUCKET}/year")
        show(f"sending {NIGHTS} nights of {cases:,} trials", "sync", first)
        show("fetching them into a new clone", "sync", clone)
        assert list_runs(Store(clone)) == list_runs(store) and len(list_runs(store)) == NIGHTS
        show("`sync`, with nothing new", "sync", clone)
        show("`runs`, with nothing new", "runs", clone)
        sync(clone)
        began, cpu = time.perf_counter(), time.process_time()
        sync(clone)
        print(f"{time.perf_counter() - began:6.2f} s  {time.process_time() - cpu:6.2f} s of CPU  `sync` from Python")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inside"]:
        measure(int(sys.argv[2]), Path.home())
    else:
        with tempfile.TemporaryDirectory() as home:
            command = [sys.executable, __file__, "--inside", *(sys.argv[1:] or ["300"])]
            sys.exit(run_isolated(command, home).returncode)
