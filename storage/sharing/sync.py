"""Making a store and its remote hold the same history. Both only grow, so a sync is a union."""

import re
import shutil
import time
from collections.abc import Collection
from pathlib import Path

import pyarrow as pa
from pydantic import BaseModel

from evalclimb.core.errors import BadInput, Problem, Unfinished, from_os
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.git.branches import checkout
from evalclimb.core.notices import say

from ..runs import command
from ..store import Store
from .entries import DIGEST, ENTRY, RUN_ID, Entry, Origin, Seen, blob_key
from .facts import derived
from .incoming import PRUNED, Pulled, pruned_runs, pull, read_entries
from .outgoing import push
from .remote import Remote, Unreachable, in_parallel

_REST_SECONDS = 60
"""After a failure, a run in progress waits this long before it asks the remote again."""


class Synced(BaseModel, frozen=True):
    remote: str
    sent: list[str]
    """The ids of the runs that the remote lacked."""
    received: list[str]


class Link:
    """A store, and the remote of one of its evals."""

    def __init__(self, store: Store, place: str | Path, origin: Origin) -> None:
        self._store, self._place, self._origin = store, place, origin
        self._note, self._scratch = f"remote-{fingerprint(str(place))}", store.root / "transfers"
        self._failed_at: float | None = None
        self._said = False
        store.sync_with = self.keep_up

    def keep_up(self) -> None:
        """Sync in mid-run, unless that has only just failed."""
        if self._failed_at is None or time.monotonic() - self._failed_at > _REST_SECONDS:
            self.try_sync()

    def try_sync(self, *raised: type[Problem]) -> None:
        """Sync. A failure that is not among `raised` is said once, and kept in the store's `missed_sync`."""
        try:
            self.sync()
            self._failed_at = None
        except raised:
            raise
        except Problem as problem:
            self._failed_at, self._store.missed_sync = time.monotonic(), str(problem)
            if not self._said:
                say(f"Warning: {problem}")
            self._said = True

    def sync(self, join: bool = False, asked: bool = False) -> Synced:
        """`join` takes the remote's history as this eval's, even if it was written under another name or folder.

        A sync that the user `asked` for may make the remote's folder on any branch.
        """
        try:
            with self._store.lock("sync"):
                synced, problems = self._exchange(join, asked)
        except Unreachable as error:
            raise Unreachable(
                f"The remote {self._place} cannot be reached: {error}. Nothing is lost: this machine keeps its own "
                f"runs, and sends them with the next command or {command('sync', self._origin.file)}."
            ) from None
        except pa.ArrowException as error:
            damage = f"The store has a damaged file, and was not synced: {error}"
            raise Unfinished(f"{damage} A query of `trials`, `grades` or `calls` names the file.") from None
        except OSError as error:
            raise Unfinished(f"The store was not synced with the remote {self._place}: {from_os(error)}") from None
        for name, why in problems.items():
            more = f", apart from {len(problems) - 1:,} more like it" * (len(problems) > 1)
            raise Unfinished(
                f"In the remote {self._place}, log/{name} cannot be used: {why}. All else was synced{more}. If it is "
                "damaged, delete that entry: a machine that has what it held then sends it again."
            )
        return synced

    def _exchange(self, join: bool, asked: bool) -> tuple[Synced, dict[str, str]]:
        saved = self._store.read_note(self._note)
        remote, seen = self._open(saved is not None, asked), Seen.model_validate(saved or {})
        names = _entry_names(remote)
        if gone := seen.entries - {*names}:
            say(f"The remote {self._place} has lost {len(gone):,} of its entries. What this store has is sent again.")
            seen, join = Seen(), True
        if saved is None:
            self._adopt_format_1()
        pulled = self._pull(remote, names, seen, join)
        sent = push(self._store, remote, self._origin, seen, int(names[-1][:12]) + 1 if names else 1, self._scratch)
        received = pulled.runs
        if sent is not None:  # Listing after writing is what lets two writers see each other.
            if not names:
                say(f"The remote {self._place} was empty. It has this eval's history from now on.")
            pulled = self._pull(remote, _entry_names(remote), seen, join=True)
            received = [*received, *pulled.runs]
        shutil.rmtree(self._scratch, ignore_errors=True)
        return Synced(remote=str(self._place), sent=sent or [], received=received), pulled.problems

    def _open(self, known: bool, asked: bool) -> Remote:
        """A drive may not be mounted. So a folder is made only at first, in one that exists, and not by a branch."""
        if isinstance(folder := self._place, Path) and not folder.is_dir():
            if (
                known
                or folder.exists()
                or not folder.parent.is_dir()
                or (not asked and checkout(self._store.folder).branch)
            ):
                raise Unreachable("there is no such folder. Mount it, or make it")
            folder.mkdir(exist_ok=True)
        return Remote(self._place)

    def _pull(self, remote: Remote, names: list[str], seen: Seen, join: bool) -> Pulled:
        if not (new := [name for name in names if name not in seen.entries]):
            return Pulled([], {})
        entries = read_entries(remote, new, self._scratch)
        if not (join or self._origin.file in {origin.file for origin in seen.origins}):
            self._refuse_another_eval([entry.origin for entry in entries.values() if isinstance(entry, Entry)])
        self._store.upgrade()
        pulled = pull(self._store, remote, entries, seen, self._scratch)
        self._store.write_note(self._note, seen.model_dump(mode="json"))
        return pulled

    def _refuse_another_eval(self, origins: list[Origin]) -> None:
        same_file = [origin for origin in origins if origin.file == self._origin.file]
        if same_file and all(map(self._origin.differs, same_file)):
            file, name, folder = same_file[-1]
            which = f"`{name}`" if name and name != self._origin.name else f"{folder}/{file}"
            raise BadInput(
                f"The remote {self._place} has the history of another eval, {which}. Give this one a path of its own, "
                f"such as `remote: {self._place}/{self._store.folder.name}`. If it is the same eval, renamed or moved, "
                f"run {command('sync', file, flag='join')} once."
            )

    def _adopt_format_1(self) -> None:
        """Format 1's verdicts are in notes that no remote takes."""
        if self._store.note_names("uses-"):
            from .uses import format_1_uses, load_uses

            old = {use.run_id for use in format_1_uses(self._store)}
            uses = [use for use in load_uses(self._store) if use.run_id in old]
            self._store.facts.merge(derived("use", use.model_dump(mode="json"), use.run_id) for use in uses)

    def prune(self, run_ids: Collection[str], blobs: Collection[str]) -> None:
        """Delete these runs' transcripts, and these blobs, from the remote. The other machines are told first."""
        if new := sorted({*run_ids} - pruned_runs(self._store.facts.values(PRUNED))):
            self._store.facts.add(PRUNED, new)
        self.sync()
        remote, pruned = Remote(self._place), pruned_runs(self._store.facts.values(PRUNED))
        names = (name for name in remote.names("transcripts") if re.fullmatch(f"{RUN_ID}/{DIGEST}", name))
        keys = [f"transcripts/{name}" for name in names if name.partition("/")[0] in pruned]
        in_parallel(remote.delete, [*keys, *(blob_key(name) for name in blobs if re.fullmatch(DIGEST, name))])


def _entry_names(remote: Remote) -> list[str]:
    return [name for name in remote.names("log") if ENTRY.fullmatch(name)]
