"""The verdicts that have been given on held-out cases, on this machine and on those that share its remote."""

import json
from collections.abc import Callable

from evalclimb.stats.tries import GateResult, Try, candidates

from ..notes import Use
from ..runs import list_runs
from ..store import Store


def load_uses(store: Store) -> list[Use]:
    """Oldest first, for every eval in the store: an eval file can be renamed, and its cases are still the same."""
    return list({_key(use): use for use in (*format_1_uses(store), *store.notes.uses().read())}.values())


def enter_use(store: Store, use: Use, number: Callable[[list[Use]], Try]) -> Try:
    """Record a verdict, and return its try. `number` works that out from all the other uses.

    The use is published before the others are read. So of two machines that do this at once, at least one counts the
    other. A resumed run keeps its number, unless it has come to another variant.
    """
    facts = store.notes.uses()
    with store.lock("verdicts"):
        own = next((one for one in load_uses(store) if _key(one) == _key(use)), None)
        if not (attempt := own and own.attempt):
            facts.add(use, use.run_id)
            store.share()
            attempt = number([one for one in load_uses(store) if _key(one) != _key(use)])
        if (numbered := use.model_copy(update={"attempt": attempt})) != own:
            facts.add(numbered, use.run_id)
    return attempt


def _key(use: Use) -> tuple[str, str]:
    return use.run_id, use.final


def format_1_uses(store: Store) -> list[Use]:
    """The uses that a store of format 1 recorded, in a note for each eval file."""
    notes = map(store.read_note, store.note_names("uses-"))
    counts, uses = {run_id: counts for note in notes for run_id, counts in note.items()}, list[Use]()
    for run in (run for run in (list_runs(store) if counts else ()) if run.run_id in counts):
        (gated, opened), result = counts[run.run_id], json.loads(run.result or "{}")
        final = result.get("final_variant", run.variant)
        answers: list[GateResult] = ["kept"] * gated
        uses.append(
            Use(
                run_id=run.run_id,
                cases=run.cases,
                baseline=run.variant,
                final=final,
                gated=gated,
                candidates=candidates(answers),
                tested=bool(opened) or final != run.variant,
                opened=bool(opened),
                merge=result.get("verdict") == "merge",
            )
        )
    return uses
