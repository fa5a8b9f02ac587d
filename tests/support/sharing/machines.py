"""Folders that stand for machines with one remote, and what each of them knows."""

import shutil
from pathlib import Path

import yaml

from evalclimb.loading import locate, settings_of
from evalclimb.storage.store import Store
from evalclimb.tasks.offline.browse import runs, sql
from evalclimb.tasks.offline.syncing import connect

VIEWS = ("runs", "trials", "attempts", "grades", "calls", "results", "cases", "case_versions", "variants", "rounds")


def from_archive(folder, number, remote, history=True):
    """The project that a release of this store format left, with a remote. Without `history`, a new clone of it."""
    shutil.unpack_archive(Path(__file__).parents[2] / "storage" / f"format-{number}.tar.gz", folder)
    if not history:
        shutil.rmtree(folder / ".evalclimb")
    return configure(folder, remote=str(remote))


def configure(folder, **settings):
    path = folder / "eval.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | settings))
    return folder


def linked(folder):
    store = Store(folder)
    connect(store, locate(folder), settings_of(folder))
    return store


def history(folder):
    """`runs`, and every row of every view."""
    rows = " UNION ALL ".join(f"SELECT '{view}', {view}::VARCHAR FROM {view}" for view in VIEWS)
    return runs(folder), sorted(sql(folder, rows).rows())
