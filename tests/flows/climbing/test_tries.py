"""Which earlier verdicts a new one shares its level with."""

import shutil
from pathlib import Path

import pytest

from evalclimb.climb.history import History, Proposed
from evalclimb.core.errors import Unfinished
from evalclimb.core.records import Case, Variant
from evalclimb.core.settings.app import ApiSettings
from evalclimb.flows import hillclimb
from evalclimb.storage.runs import Run, load_cases, save_cases, save_run, save_variant
from evalclimb.storage.sharing.uses import load_uses
from evalclimb.storage.store import Store
from evalclimb.tasks.climbing.tries import Use, climbs_on_test, next_try, on_these_cases
from support.evals import router, tickets, write_eval
from support.proposers import append, scripted
from support.provider import Error, system_of

START, PATCHED = "Route each message to a queue.\n", "Route each message to a queue.\nParcels go to shipping.\n"


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def version(store, prompt, harness=""):
    variant = Variant({"prompt.md": prompt}, ApiSettings(), harness)
    save_variant(store, variant)
    return variant.id


def use(store, baseline=START, final=PATCHED, **fields):
    usual = {"run_id": "r", "cases": "", "gated": 1, "candidates": 2, "tested": True, "opened": True}
    return Use(baseline=version(store, baseline), final=version(store, final), **usual | fields)


@pytest.mark.parametrize(
    ("merged", "prompt", "number"),
    [
        (False, START, 3),
        (False, f"{START}\n\n", 3),
        (False, "Something else altogether.", 3),
        (False, PATCHED, 3),
        (True, START, 3),
        (True, f"{START}<!-- again -->", 3),
        (True, PATCHED, 1),
        (True, f"{PATCHED}Be brief.", 1),
    ],
)
def test_only_a_proved_patch_in_the_baseline_starts_a_new_count(store, merged, prompt, number):
    uses = [use(store, final="A first idea."), use(store, merge=merged)]
    assert next_try(store, uses, version(store, prompt, harness="new code"), joined=False).number == number


def test_test_cases_that_give_the_verdict_remember_every_climb(store):
    uses = [use(store, final=START, tested=False, opened=False), use(store, candidates=18)]
    assert next_try(store, uses, version(store, START), joined=False).number == 2
    assert next_try(store, uses, version(store, START), joined=True) == (3, 1)
    assert next_try(store, uses, version(store, PATCHED), joined=True) == (3, 18)


def test_a_verdict_on_an_edit_is_a_try_for_climbs_on_its_branch_alone(store):
    uses = [use(store, run_id=name, branch=name, by_hand=True) for name in ("mine", "yours")]
    assert [next_try(store, uses, version(store, START), False, name).number for name in ("mine", "main")] == [2, 1]
    uses = [use(store, final="A first idea."), use(store, run_id="edit", branch="yours", by_hand=True, merge=True)]
    assert [next_try(store, uses, version(store, text), False, "main").number for text in (START, PATCHED)] == [2, 1]


def test_a_climb_uses_its_test_cases_once_it_has_a_proposal(store):
    cases = [Case(input="Where is my parcel?")]
    save_run(store, Run("hillclimb", "eval.yaml", "", save_cases(store, cases), "", "", run_id="stopped"))
    assert climbs_on_test(store) == []
    store.notes.history("stopped").write(History(events=[Proposed(phase="prompt", parent="")]))
    assert climbs_on_test(store) == [({cases[0].input_key}, 1)]


def test_only_new_cases_start_a_new_count(store):
    old, new = ([Case(id=row["id"], input=row["input"]) for row in tickets(40, seed)] for seed in (0, 1))
    uses = [use(store, cases=save_cases(store, old))]
    reworded = [Case(id=f"renamed-{case.id}", input=f"Hello, {case.input.upper()}.") for case in old]
    for cases in [*old, new[0]], old[:5], reworded, old[:20] + new[:20]:
        assert on_these_cases(store, uses, cases) == uses
    assert on_these_cases(store, uses, old[:10] + new) == []


def test_the_first_release_s_verdicts_count(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[2] / "storage" / "format-1.tar.gz", tmp_path)
    store = Store(tmp_path)
    (earlier,) = uses = load_uses(store)
    assert on_these_cases(store, uses, load_cases(store, earlier.cases)) == uses
    assert climbs_on_test(store)
    assert [next_try(store, uses, variant, False).number for variant in (earlier.baseline, earlier.final)] == [2, 1]


@pytest.mark.slow
def test_a_try_is_counted_before_its_verdict_runs_and_once_when_it_is_resumed(tmp_path, provider):
    def app(request):
        if down and load_uses(Store(tmp_path)):
            return Error(503) if "parcel" in system_of(request) else router(request)
        return router(request)

    down, provider.behave = True, scripted(append("parcel -> shipping\ncrash -> bugs\n"), app=app)
    path = write_eval(tmp_path, tickets(60), hillclimb={"rounds": 1})
    with pytest.raises(Unfinished):
        hillclimb(path, apply=False)
    down = False
    first = hillclimb(path, apply=False)
    renamed = write_eval(tmp_path, tickets(61), hillclimb={"rounds": 1}, seed=5).rename(tmp_path / "other.yaml")
    second = hillclimb(renamed, apply=False)
    assert [(r.details.attempt, r.details.level, r.uses["sealed"]) for r in (first, second)] == [
        (1, 0.025, 1),
        (2, 0.0125, 2),
    ]
