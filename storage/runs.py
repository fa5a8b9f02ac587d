"""Runs, and what they were run on: cases, variants and splits."""

import json
import secrets
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields, replace
from datetime import datetime
from typing import Literal, NamedTuple

from evalclimb.core.errors import BadInput
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.git.branches import commit_of, read_head
from evalclimb.core.records import Attachment, Case, Json, Split, Trial, Variant
from evalclimb.core.results import Round
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.text import as_text, to_json

from .attachments import copy_name
from .grades import metrics_column, read_metrics
from .parts import Row, inside
from .store import Store, now
from .trials import spent

_BY_EXPOSURE: tuple[Split, ...] = ("train", "test", "sealed")
_CASE_FIELDS = [column.name for column in fields(Case) if column.init]
_TRIAL_FIELDS = [column.name for column in fields(Trial) if column.name not in ("metrics", "zeroed", "not_for")]

PARTIAL = "partial"
"""The kind of a baseline on a part of the cases. Nothing is ever held against such a run."""


@dataclass(frozen=True)
class Run:
    """The stored record of one run of a command."""

    kind: str
    eval: str
    """The name of the settings file, since several may share a folder and so a store."""
    identity: str
    """Equal for runs of the same command on the same inputs: such a run resumes an unfinished one."""
    cases: str
    grader: str
    variant: str
    run_id: str = ""
    started: datetime = datetime.min
    status: Literal["unfinished", "finished"] = "unfinished"
    headline: str = ""
    cost_usd: float | None = None
    result: str | None = None
    """The flow's result, as JSON."""
    position: int | None = None
    """Its place among the store's runs, since clocks disagree: one more than that of any run that the store knew of.

    The runs of format 1 have none, and come first.
    """
    commit: str | None = None
    """With `branch` and `dirty`, what was checked out when the run began or was last resumed. See `Head`."""
    branch: str | None = None
    dirty: bool | None = None


_RUN_COLUMNS = ", ".join(column.name for column in fields(Run))


def command(name: str, eval_file: str, run_id: str = "", flag: str = "") -> str:
    """A command on an eval, as advice in a message. For an eval that was made in Python, it is the flow's call."""
    if eval_file.endswith(".eval"):
        arguments = ", ".join(filter(None, ["eval", run_id and repr(run_id), flag and f"{flag}=True"]))
        return f"`{name.replace('-', '_')}({arguments})`"
    return "`" + " ".join(filter(None, ["evalclimb", name, eval_file, run_id, flag and f"--{flag}"])) + "`"


def save_run(store: Store, run: Run) -> None:
    store.parts.put("runs", run.run_id, [asdict(run)])


def list_runs(store: Store, eval_file: str | None = None, kind: str | None = None) -> list[Run]:
    """The runs, in the order in which they were started or last resumed."""
    query = f"""
        SELECT {_RUN_COLUMNS} FROM {{runs}}
        WHERE eval = coalesce(?, eval) AND kind = coalesce(?, kind) ORDER BY position NULLS FIRST, started, run_id
    """
    return [Run(*row) for row in store.rows(query, [eval_file, kind])]


def named_runs(store: Store, run_ids: Iterable[str]) -> list[Run]:
    """Those of these runs that the store has, in no order. No other run is read."""
    return [Run(*row) for row in store.rows(f"SELECT {_RUN_COLUMNS} FROM {{runs}}", name=list(run_ids))]


def run_stamps(store: Store) -> dict[str, str]:
    """For each run, a text that changes whenever its record does. No record is read."""
    stats = ((part.stem, part.stat()) for part in (store.root / "runs").glob("*.parquet"))
    return {run_id: f"{stat.st_ino}-{stat.st_mtime_ns}-{stat.st_size}" for run_id, stat in stats}


def find_run(store: Store, eval_file: str, name: str | None, kinds: Collection[str] = ()) -> Run:
    """The run with this id, or with a part of it that no other has. By default, the last one that finished.

    A git ref stands for a run of that commit: one of these `kinds`, if any are given. A branch or a tag goes before a
    part of an id, which a name such as `e2e` may be by chance.
    """
    runs = list_runs(store, eval_file)
    found = [r for r in runs if name in r.run_id] if name else [r for r in runs if r.status == "finished"][-1:]
    commit = name and all(run.run_id != name for run in found) and commit_of(store.folder, name)
    if name and commit and not (len(found) == 1 and commit.startswith(name)):
        found = [_run_of_commit([r for r in runs if r.kind in (kinds or [r.kind])], eval_file, name, commit, kinds)]
    if len(found) == 1:
        # A run that only chains others, as `pipeline` does, stands for the one whose result it holds.
        inner = json.loads(found[0].result or "{}").get("run_id")
        return next((run for run in runs if run.run_id == inner), found[0])
    if not name:
        raise BadInput(f"{eval_file} has no finished run yet. Start with {command('baseline', eval_file)}.")
    raise BadInput(f"{'Several runs match' if found else 'No run matches'} `{name}`. See {command('runs', eval_file)}.")


def _run_of_commit(runs: Sequence[Run], eval_file: str, ref: str, commit: str, kinds: Collection[str]) -> Run:
    """The last finished run of exactly this commit. One that scored it on every case goes before any other."""
    whole = [run for run in runs if run.status == "finished" and run.kind != PARTIAL]
    if exact := [run for run in whole if run.commit == commit and not run.dirty]:
        return ([run for run in exact if run.kind in ("baseline", "nightly")] or exact)[-1]
    kind, near = next(iter(kinds), "baseline"), ""
    for run in [run for run in whole if run.branch == ref or run.commit == commit][-1:]:
        why = "had uncommitted changes" if run.commit == commit else "was of another commit"
        near = f" Run {run.run_id} {why}; to use it all the same, give its id."
    raise BadInput(
        f"No {kind} run of `{ref}` (commit {commit[:8]}) has finished. Check it out and run "
        f"{command(kind, eval_file)}.{near}"
    )


def _note_cost(store: Store, stopped: Run) -> None:
    """Save what a run had paid for when it was stopped. With no call seen, that stays unknown."""
    for run in list_runs(store, stopped.eval, stopped.kind):
        if run.run_id == stopped.run_id and run.status == "unfinished":
            save_run(store, replace(run, cost_usd=spent(store, run.run_id) or None))


@contextmanager
def begin_run(store: Store, run: Run) -> Generator[tuple[Run, bool]]:
    """Resume an unfinished run with this identity that no process holds, or start one. True means resumed."""
    query = "SELECT run_id, started FROM {runs} WHERE identity = ? AND status = 'unfinished' ORDER BY started DESC"
    earlier, head = store.rows(query, [run.identity]), read_head(store.folder)._asdict()
    new = (f"{now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}", now())
    for run_id, started in [*earlier, new]:
        with store.lock_run(run_id) as taken:
            if taken:
                with store.lock("runs"):
                    ((last,),) = store.rows("SELECT coalesce(max(position), 0) FROM {runs}")
                    run = replace(run, run_id=run_id, started=started, position=last + 1, **head)
                    save_run(store, run)
                try:
                    yield run, run_id != new[0]
                except BaseException:
                    with suppress(OSError, BadInput):
                        _note_cost(store, run)
                    raise
                return


def save_results(store: Store, run_id: str, trials: Iterable[Trial]) -> None:
    """Record the trials that a run used, as it graded them."""

    def row(trial: Trial) -> Row:
        named = {"run_id": run_id, "metrics": metrics_column(trial.metrics), "zeroed": trial.zeroed or None}
        return named | {"not_for": trial.not_for or None} | {name: getattr(trial, name) for name in _TRIAL_FIELDS}

    store.parts.put("results", run_id, map(row, trials))


def load_results(store: Store, run_id: str) -> list[Trial]:
    columns = ", ".join(_TRIAL_FIELDS).replace("answered", "coalesce(answered, true)")
    rows = store.rows(f"SELECT {columns}, metrics, zeroed, not_for FROM {{results}}", name=run_id)
    trials = [
        Trial(*row, metrics=read_metrics(metrics), zeroed=tuple(zeroed or ()), not_for=tuple(not_for or ()))
        for *row, metrics, zeroed, not_for in rows
    ]
    # Format 1 wrote a cost of 0 for an app whose calls were not seen.
    metered = {trial.variant for trial in trials if trial.input_tokens or trial.served_model}
    return [trial if trial.variant in metered else replace(trial, cost_usd=None) for trial in trials]


def save_rounds(store: Store, run_id: str, rounds: Sequence[Round]) -> None:
    def row(round: Round) -> Row:
        train, test = (gain and gain.mean for gain in (round.train_gain, round.test_gain))
        return round.model_dump() | {"run_id": run_id, "train_gain": train, "test_gain": test}

    store.parts.put("rounds", run_id, map(row, rounds))


def save_cases(store: Store, cases: Sequence[Case]) -> str:
    """Keep this version of the cases, and return its fingerprint."""
    version = fingerprint([(c.id, c.key, c.tags, c.group, c.split, c.must_pass, c.source, c.why_hard) for c in cases])
    if not store.parts.path("cases", version).exists():
        store.parts.put("cases", version, (_case_row(case, version) for case in cases))
    return version


def _case_row(case: Case, version: str) -> Row:
    record = {name: getattr(case, name) for name in _CASE_FIELDS}
    record["attachments"] = [asdict(one) for one in case.attachments]
    expected = None if case.expected is None else as_text(case.expected)
    keys = {"version": version, "input_key": case.input_key, "case_key": case.key}
    return {**record, **keys, "input": as_text(case.input), "expected": expected, "record": to_json(record)}


def load_cases(store: Store, version: str) -> list[Case]:
    return [_case_of(store, json.loads(text)) for (text,) in store.rows("SELECT record FROM {cases}", name=version)]


def some_cases(store: Store, version: str, ids: Iterable[str]) -> list[Case]:
    query = "SELECT record FROM {cases} WHERE id IN (SELECT unnest(?::VARCHAR[]))"
    return [_case_of(store, json.loads(text)) for (text,) in store.rows(query, [list(ids)], version)]


class CaseKeys(NamedTuple):
    """A case's `input_key` and `key`, as they were when a run used it."""

    input_key: str
    key: str


def case_keys(store: Store, version: str) -> dict[str, CaseKeys]:
    """The keys of one version of the cases, by case id. Their text is not read."""
    rows = store.rows("SELECT id, input_key, case_key FROM {cases}", name=version)
    return {case_id: CaseKeys(*keys) for case_id, *keys in rows}


def _case_of(store: Store, record: Json) -> Case:
    """Its attachments are this store's copies, whichever machine wrote the record."""
    record["tags"] = tuple(record["tags"])
    attachments = (Attachment(**one) for one in record.get("attachments", ()))
    record["attachments"] = tuple(replace(one, path=str(inside(store.root, copy_name(one)))) for one in attachments)
    return Case(**record)


def save_variant(store: Store, variant: Variant) -> None:
    if not store.parts.path("variants", variant.id).exists():
        api = variant.api.model_dump_json(exclude_defaults=True)
        row = {"variant": variant.id, "files": to_json(variant.files), "api": api, "harness": variant.harness}
        store.parts.put("variants", variant.id, [row])


def load_variant(store: Store, variant_id: str) -> Variant:
    (variant,) = load_variants(store, [variant_id]).values()
    return variant


def load_variants(store: Store, ids: Iterable[str]) -> dict[str, Variant]:
    """Those of these variants that the store has."""
    rows = store.rows("SELECT variant, files, api, harness FROM {variants}", name=sorted(set(ids)))
    return {
        variant_id: Variant(json.loads(files), ApiSettings.model_validate_json(api), harness)
        for variant_id, files, api, harness in rows
    }


def load_splits(store: Store) -> dict[str, Split]:
    """The most exposed split that each case was ever given, by `Case.input_key`."""
    query = "SELECT input_key, arg_min(side, list_position(?, side)) FROM {splits} GROUP BY input_key"
    return dict(store.rows(query, [list(_BY_EXPOSURE)]))


def more_exposed(splits: Mapping[str, Split], known: Mapping[str, Split]) -> dict[str, Split]:
    """The splits that would change `known`: what was shown cannot be held out again."""
    rank = _BY_EXPOSURE.index
    return {key: split for key, split in splits.items() if key not in known or rank(split) < rank(known[key])}


def add_splits(store: Store, splits: Mapping[str, Split]) -> bool:
    """Keep those that are new or more exposed, and say whether there were any."""
    created, new = now(), more_exposed(splits, load_splits(store)) if splits else {}
    if rows := [{"input_key": key, "side": split, "created": created} for key, split in new.items()]:
        store.parts.append("splits", "all", rows)
    return bool(rows)


def save_splits(store: Store, splits: Mapping[str, Split]) -> bool:
    """`add_splits`, and tell the remote at once. Call it before the cases are shown, so that no kill can hide that."""
    if changed := add_splits(store, splits):
        store.share()
    return changed


def load_reads(store: Store) -> set[str]:
    """The `Case.input_key` of every case that the user has asked to see while it was not in train."""
    return {key for keys in store.facts.values("read") for key in keys}


def save_reads(store: Store, input_keys: Iterable[str]) -> None:
    if new := sorted(set(input_keys) - load_reads(store)):
        store.facts.add("read", new)
        store.share()
