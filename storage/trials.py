"""Writing and finding trials, grades and calls, and what they have cost."""

import json
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from sys import intern
from typing import Any, NamedTuple

import pyarrow as pa

from evalclimb.core.records import Answer, Call, Case, Conversation, Grade, Role, Transcript, Trial, served_by
from evalclimb.core.text import clean, to_json

from .calls import pack_calls, unpack_calls
from .grades import PartGrade, metrics_column, read_metrics, reused_calls, stored_parts
from .parts import Row
from .schema import source
from .store import Store, now

_JOINED_AT_ONCE = 12_000
"""A join holds one of its tables in memory, so a large run's transcripts are read in several passes."""


class Pool(NamedTuple):
    """The trials of one variant that may stand in for each other: those that all runs share, or one run's own."""

    variant: str
    run_id: str | None = None

    @property
    def name(self) -> str:
        return f"{self.variant}-{self.run_id}" if self.run_id else self.variant


class Stored(NamedTuple):
    """The last try at a trial, with the latest grade that today's grader gave it."""

    trial: Trial
    settled: bool
    """The trial need not run again."""
    graded: bool


def total_cost(costs: Iterable[float | None]) -> float | None:
    total = 0.0
    for cost in costs:
        if cost is None:
            return None
        total += cost
    return total


def calls_row(run_id: str, calls: Sequence[Call], **columns: object) -> Row:
    cost = total_cost(call.cost_usd for call in calls)
    return {"run_id": run_id, "cost_usd": cost, "created": now(), "calls": pack_calls(calls)} | columns


def new_id() -> str:
    return os.urandom(8).hex()


def trial_columns(pool: Pool, case: Case, answer: Answer, calls: Sequence[Call]) -> dict[str, object]:
    return {
        "variant": pool.variant,
        "fresh": pool.run_id is not None,
        "case_id": case.id,
        "input_key": case.input_key,
        "status": answer.status,
        "fault": answer.fault,
        "error": answer.error and clean(answer.error),
        "output": clean(answer.output),
        "is_json": answer.is_json,
        "tool_calls": to_json(answer.tool_calls) if answer.tool_calls else None,
        "files": to_json(answer.files) if answer.files else None,
        "served_model": served_by(calls),
        "input_tokens": sum(
            c.usage.input_tokens + c.usage.cache_read_tokens + c.usage.cache_write_tokens for c in calls
        ),
        "output_tokens": sum(c.usage.output_tokens for c in calls),
        **_conversation_columns(answer.conversation),
    }


def _conversation_columns(held: Conversation | None) -> dict[str, object]:
    if held is None:
        return {}
    user = {"user_usd": held.user_usd, "user_model": held.user_model}
    return {"conversation": to_json(held.messages), "ended": held.ended, **user}


def grade_columns(case: Case, grade: Grade | str) -> dict[str, object]:
    """`grade` is the error's text when the grader could not say."""
    columns: dict[str, object] = {"case_id": case.id, "case_key": case.key}
    if isinstance(grade, str):
        return columns | {"error": clean(grade)}
    texts = {"reason": clean(grade.reason), "extracted": grade.extracted and clean(grade.extracted)}
    named = {"metrics": metrics_column(grade.metrics), "reasons": to_json(grade.reasons) if grade.reasons else None}
    return columns | texts | named | {"score": grade.score, "answered": grade.answered, "zeroed": grade.zeroed or None}


class Usable(NamedTuple):
    """Which of a pool's trials and grades a run may use."""

    run_id: str
    trial_key: str | None
    """The key that a trial must be stored under. With None any trial will do, and run `run_id`'s own come first."""
    grade_key: str
    """What a grade's key must start with."""
    timeout: float = 0.0
    """A trial that timed out sooner than this runs again."""
    refusals_again: bool = False
    """The app runs no code, so its only errors are requests that the API refused, which cost nothing to send again."""
    needs_metrics: bool = False
    """The grader always gives metrics, so a grade with none is from before it did, and is made again."""


_LOOKUP = """
WITH t AS NOT MATERIALIZED (
    SELECT *, status IN ('ok', 'refused') AS finished, run_id = $run_id AS own,
        -- First the rule of `Trial.lost`. Such a trial stands, as a second try at only those would raise the score.
        status IN ('truncated', 'timeout', 'error') AND fault IS DISTINCT FROM 'provider' AND CASE status
            WHEN 'timeout' THEN reuse_key IS NOT NULL AND seconds >= 0.99 * $timeout
            WHEN 'error' THEN reuse_key IS NOT NULL AND NOT $refusals_again
        ELSE true END AS lost
    FROM {trials}
    WHERE $trial_key IS NULL OR reuse_key = $trial_key OR (reuse_key IS NULL AND run_id = $run_id)
), g AS NOT MATERIALIZED (FROM {grades} WHERE starts_with(reuse_key, $grade_key))
SELECT w.number,
    t.trial_id, g.grade_id, t.repeat, t.fresh,
    CASE WHEN g.error IS NULL THEN t.status ELSE 'grader_error' END, t.fault, g.score, g.extracted,
    -- Where no call of a variant was seen, its cost is unknown, and not zero.
    if((SELECT bool_or(input_tokens > 0 OR served_model IS NOT NULL) FROM t), t.cost_usd, NULL),
    t.seconds, t.input_tokens, t.output_tokens, t.served_model, coalesce(g.error, t.error),
    coalesce(g.cost_usd, 0) + coalesce(g.reused_usd, 0), coalesce(g.answered, true), t.ended, t.user_usd,
    g.metrics, g.zeroed,
    t.finished OR t.lost, (g.score IS NOT NULL AND (g.metrics IS NOT NULL OR NOT $needs_metrics)) OR t.lost
FROM t JOIN wanted w USING (input_key)
LEFT JOIN g ON g.trial_id = t.trial_id AND g.case_key = w.case_key
ORDER BY t.trial_id IN (SELECT trial_id FROM {used}), $trial_key IS NULL AND t.own, t.finished OR t.lost,
    g.score IS NOT NULL, t.created, g.created
"""


def mark_stale(store: Store, pool: str = "") -> int:
    """Put a pool's trials out of use, or by default all that runs share: the app now answers differently.

    Returns the pool's new generation.
    """
    with store.lock("generations"):
        generation = generations(store).get(pool, 0) + 1
        store.facts.add("stale", [pool, generation])
    return generation


def generations(store: Store) -> dict[str, int]:
    """How often `mark_stale` was called for each pool, on any machine. It is part of a trial's key."""
    return dict(Counter(pool for pool, _ in store.facts.values("stale")))


def look_up(store: Store, pool: Pool, usable: Usable, cases: dict[int, Case]) -> dict[tuple[int, int], Stored]:
    """What a pool holds for these cases, by the case's number and the repeat."""
    with store.cursor() as db:
        if not store.has_trials(pool.name):
            return {}
        wanted: dict[str, list[Any]] = {
            "number": list(cases),
            "input_key": [case.input_key for case in cases.values()],
            "case_key": [case.key for case in cases.values()],
        }
        db.register("wanted", pa.table(wanted))  # pyright: ignore[reportUnknownMemberType]
        trials, grades = store.parts.source("trials", pool.name), store.parts.source("grades", pool.name)
        used = store.parts.source("results", usable.run_id) if usable.trial_key is None else source("results", [])
        db.execute(_LOOKUP.format(trials=trials, grades=grades, used=used), usable._asdict())
        found: dict[tuple[int, int], Stored] = {}
        while rows := db.fetchmany(2048):
            for number, trial_id, grade_id, repeat, fresh, *rest, metrics, zeroed, settled, graded in rows:
                # Statuses, labels and models repeat, and one copy of each keeps a large run small.
                shared: list[Any] = [intern(value) if type(value) is str else value for value in rest]
                shared += read_metrics(metrics), tuple(zeroed or ())
                trial = Trial(trial_id, grade_id, cases[number].id, pool.variant, repeat, fresh, *shared)
                found[number, repeat] = Stored(trial, settled, graded)
    return found


def served_models(store: Store, pool: Pool, usable: Usable) -> set[str | None]:
    """The models that answered a pool's usable trials, with None for a trial that none answered."""
    query = "SELECT DISTINCT served_model FROM {trials} WHERE reuse_key = ? AND fault IS DISTINCT FROM 'provider'"
    return {model for (model,) in store.rows(query, [usable.trial_key], pool.name)}


def user_models(store: Store, pool: Pool, usable: Usable) -> set[str]:
    """The models that played the simulated user in a pool's usable trials."""
    query = "SELECT DISTINCT user_model FROM {trials} WHERE reuse_key = ? AND user_model IS NOT NULL"
    return {model for (model,) in store.rows(query, [usable.trial_key], pool.name)}


def judged_inputs(store: Store) -> set[str]:
    """The `Case.input_key` of every case that a verdict has run."""
    return {key for (key,) in store.rows("SELECT DISTINCT input_key FROM {trials} WHERE fresh")}


def trials_owner(store: Store, run_id: str) -> str:
    """Whose fresh trials a run used: its own, unless it graded those of another run again."""
    return store.read_note(f"{run_id}-trials-of") or run_id


def save_trials_owner(store: Store, run_id: str, owner: str) -> None:
    store.write_note(f"{run_id}-trials-of", owner)


def paid_parts(
    store: Store, run_id: str, trials: Mapping[Trial, Case], keys: Collection[str]
) -> dict[str, dict[str, PartGrade]]:
    """What is stored under these keys of judges and programs for a run's trials, by trial id and key."""
    found: dict[str, dict[str, PartGrade]] = {}
    owner, pools = trials_owner(store, run_id), dict[str, dict[str, str]]()
    for trial, case in trials.items():
        pools.setdefault(_pool_of(trial, owner), {})[trial.trial_id] = case.key
    for pool, case_keys in pools.items():
        for trial_id, key, part in stored_parts(store, pool, case_keys, keys):
            found.setdefault(trial_id, {})[key] = part
    return found


def _pool_of(trial: Trial, owner: str) -> str:
    return Pool(trial.variant, owner if trial.fresh else None).name


def still_stored(store: Store, run_id: str, trials: Sequence[Trial]) -> list[Trial]:
    """Those of a run's trials whose transcripts have not been pruned."""
    owner = trials_owner(store, run_id)
    rows = store.rows("SELECT trial_id FROM {trials}", name=sorted({_pool_of(trial, owner) for trial in trials}))
    held = {trial_id for (trial_id,) in rows}
    return [trial for trial in trials if trial.trial_id in held]


def transcripts(store: Store, run_id: str, trials: Sequence[Trial]) -> Iterator[Transcript]:
    """Stream the transcripts of a run's trials. One that was pruned comes back empty.

    Up to 512 trials of one pool come in the order given. Sorting more would hold them all in memory.
    """
    owner = trials_owner(store, run_id)
    for start in range(0, len(trials), _JOINED_AT_ONCE):
        yield from _transcripts(store, owner, trials[start : start + _JOINED_AT_ONCE])


def _transcripts(store: Store, owner: str, trials: Sequence[Trial]) -> Iterator[Transcript]:
    waiting = {trial.trial_id: trial for trial in trials}
    place = {trial_id: number for number, trial_id in enumerate(waiting)}
    with store.cursor() as db:
        ids = {"trial_id": list(waiting), "grade_id": [trial.grade_id or "" for trial in waiting.values()]}
        db.register("wanted", pa.table(ids))  # pyright: ignore[reportUnknownMemberType]
        for pool in sorted({_pool_of(trial, owner) for trial in trials}):
            grades = store.parts.source("grades", pool)
            db.execute(f"""
                SELECT t.trial_id, t.output, t.status, t.error, t.fault, t.tool_calls, t.files, t.calls,
                    t.is_json, t.conversation, t.ended,
                    g.reason, g.calls, g.reasons, if(r.paid IS NULL, NULL, g.parts), r.paid
                FROM {store.parts.source("trials", pool)} t JOIN wanted w USING (trial_id)
                LEFT JOIN (FROM {grades} SEMI JOIN wanted USING (grade_id)) g ON g.grade_id = w.grade_id
                LEFT JOIN (
                    SELECT trial_id, list([grade_id, calls]) AS paid FROM {grades} SEMI JOIN (
                        SELECT unnest(reuses) AS grade_id FROM {grades} SEMI JOIN wanted USING (grade_id)
                    ) USING (grade_id) GROUP BY trial_id
                ) r ON r.trial_id = t.trial_id
            """)
            while rows := sorted(db.fetchmany(512), key=lambda row: place[row[0]]):
                for trial_id, output, status, error, fault, tools, files, packed, is_json, said, ended, *graded in rows:
                    reason, judged, reasons, parts, paid = graded
                    tool_calls, workspace = tuple(json.loads(tools or "[]")), json.loads(files or "{}")
                    calls, judge_calls = unpack_calls(store.root, packed), unpack_calls(store.root, judged)
                    if parts:
                        earlier = {grade_id: unpack_calls(store.root, text) for grade_id, text in paid}
                        judge_calls = (*reused_calls(parts, earlier), *judge_calls)
                    held = Conversation(tuple(json.loads(said)), ended) if ended else None
                    answer = Answer(output or "", status, error, fault, tool_calls, workspace, calls, is_json, held)
                    why: dict[str, str] = json.loads(reasons) if reasons else {}
                    yield Transcript(waiting.pop(trial_id), answer, reason or "", calls, judge_calls, why)
    for trial in waiting.values():
        yield Transcript(trial, Answer("", trial.status, trial.error, trial.fault), "", (), ())


_RANKED = """
    WITH found AS (
        SELECT run_id, case_id, (coalesce(score, 0), repeat) AS rank, [
            if(score IS NULL, '(' || replace(status, '_', ' ') || ')', left(extracted, 100)),
            trial_id, if(fresh, variant || '-' || run_id, variant)
        ] AS trial
        FROM {results} SEMI JOIN (SELECT unnest(?::VARCHAR[]) run_id, unnest(?::VARCHAR[]) case_id)
            USING (run_id, case_id)
        WHERE score IS NOT NULL OR (status != 'grader_error' AND fault IS DISTINCT FROM 'provider')
    )
    SELECT run_id, case_id, [arg_min(trial, rank), arg_max(trial, rank)] FROM found GROUP BY ALL
"""
_OUTPUTS = """
    SELECT trial_id, coalesce(nullif(left(trim(output), 100), ''), '(no text)')
    FROM {trials} WHERE trial_id IN (SELECT unnest(?::VARCHAR[]))
"""


def worst_and_best(store: Store, wanted: Collection[tuple[str, str]]) -> dict[tuple[str, str], list[str]]:
    """For these ids of a run and a case, its worst and its best answer: the graded part, if the grader names one.

    An answer that was pruned is empty.
    """
    run_ids, case_ids = [run_id for run_id, _ in wanted], [case_id for _, case_id in wanted]
    rows = store.rows(_RANKED, [run_ids, case_ids], sorted(set(run_ids))) if wanted else []
    pools = {trial_id: pool for *_, both in rows for graded, trial_id, pool in both if not graded}
    outputs: dict[str, str] = dict(store.rows(_OUTPUTS, [list(pools)], sorted({*pools.values()})) if pools else [])
    return {
        (run_id, case_id): [graded or outputs.get(trial_id, "") for graded, trial_id, _ in both]
        for run_id, case_id, both in rows
    }


def other_calls(store: Store, run_id: str) -> list[tuple[Role, str, Call]]:
    """A run's calls outside its trials and grades, each with its role and label."""
    query = "SELECT role, label, calls FROM {calls} WHERE role != 'simulated_user' ORDER BY created"
    rows = store.rows(query, name=run_id)
    return [(role, label, call) for role, label, calls in rows for call in unpack_calls(store.root, calls)]


def spent(store: Store, run_id: str) -> float | None:
    """What a run has paid for, over all its resumes. None when a price is unknown."""
    query = "SELECT sum(cost_usd) FROM {} WHERE run_id = ? GROUP BY cost_usd IS NULL"
    tables = ("{trials}", "{grades}", "{calls}")
    return total_cost(cost for table in tables for (cost,) in store.rows(query.format(table), [run_id]))


class Measured(NamedTuple):
    """The mean cost, time and size of one trial."""

    usd: float | None
    """None when the price is unknown."""
    seconds: float
    tokens: float
    """Sent and received, which is about what a judge has to read."""
    grading_usd: float | None
    """None when this grader has graded none of them."""
    user_usd: float | None = None
    """What the simulated user cost in one of those that were conversations. None when that is not known."""


def measure(store: Store, pools: Iterable[str], grader: str) -> Measured | None:
    """Measure the first of these pools that has trials."""
    query = """
        SELECT avg(cost_usd), avg(seconds), avg(input_tokens + output_tokens),
            (SELECT avg(cost_usd + coalesce(reused_usd, 0)) FROM {grades} WHERE grader = ? AND score IS NOT NULL),
            avg(user_usd)
        FROM {trials} WHERE status IN ('ok', 'refused', 'truncated') HAVING count(*) > 0
    """
    return next((Measured(*row) for pool in pools for row in store.rows(query, [grader], pool)), None)


def pools_of(store: Store, variant: str) -> list[str]:
    """The pools that hold a variant's trials, newest first."""
    return [pool for pool in store.parts.pools("trials") if pool.startswith(variant)][::-1]
