"""What other processes do to a store and its remote. They are forked from one that has imported all this."""

import multiprocessing
import os
import signal
import sys

from evalclimb.stats.tries import Try
from evalclimb.storage.notes import Use
from evalclimb.storage.runs import save_splits
from evalclimb.storage.sharing import sync as _preloaded  # noqa: F401
from evalclimb.storage.sharing.remote import Remote
from evalclimb.storage.sharing.uses import enter_use
from evalclimb.tasks.offline.syncing import sync
from support.sharing.machines import linked

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__])


def sync_until_killed(folder, writes):
    """Sync, and die by SIGKILL just before this many uploads and renames have been made."""
    count, put = iter(range(writes - 1, -sys.maxsize, -1)), Remote.put

    def step():
        if next(count) <= 0:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(lambda event, _: event == "os.rename" and step())
    Remote.put = lambda *arguments: (step(), put(*arguments))
    sync(folder)


def use_of(run_id):
    return Use(run_id=run_id, cases="", baseline="", final="", gated=1, candidates=1, tested=True, opened=True)


def give_verdict(store, run_id):
    """The verdict's number among all that the store knows of."""
    return enter_use(store, use_of(run_id), lambda others: Try(len(others) + 1)).number


def write_at_once(folder, side, barrier, numbers):
    store = linked(folder)
    barrier.wait()
    numbers.put(give_verdict(store, folder.name))
    save_splits(store, {"contested": side, folder.name: side})
    assert not store.missed_sync
