"""The index of runs, and a trend over many nights."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from evalclimb.storage.runs import Run, named_runs, save_run
from evalclimb.storage.store import Store
from evalclimb.tasks.offline.pages import index
from evalclimb.tasks.offline.pages.index import write_index_page
from evalclimb.tasks.offline.render import write_trend_page
from support import sample_runs
from support.browser import HOSTILE, check_page


def add_run(store, number, **fields):
    result = sample_runs.baseline(2).result.model_copy(update={"run_id": f"run-{number}"})
    run = Run("baseline", "eval.yaml", "", "", "", "", result.run_id, datetime(2027, 1, 1) + timedelta(days=number))
    run = replace(run, **{"status": "finished", "result": result.model_dump_json(), **fields})
    save_run(store, run)
    return run


def listed(store):
    return re.findall(r"<small>(run-\d+)</small>", store.index_page.read_text())


def test_only_runs_that_changed_are_read_and_a_broken_cache_is_no_obstacle(tmp_path, monkeypatch):
    store, read = Store(tmp_path), []
    monkeypatch.setattr(index, "named_runs", lambda store, ids: read.append(ids) or named_runs(store, ids))
    add_run(store, 0)
    running = add_run(store, 1, status="unfinished", result=None)
    write_index_page(store)
    assert "Unfinished" in store.index_page.read_text()
    add_run(store, 1)
    write_index_page(store)
    write_index_page(store)
    assert read[1:] == [[running.run_id]] and "Unfinished" not in store.index_page.read_text()
    store.index_cache.write_text('[1, {"run-0": ')
    write_index_page(store)
    assert listed(store) == ["run-1", "run-0"]


def test_runs_that_end_together_leave_a_whole_index_of_them_all(tmp_path):
    def finish(number):
        add_run(own := Store(tmp_path), number)
        write_index_page(own)
        return own.index_page.read_text()

    store = Store(tmp_path)
    with ThreadPoolExecutor(4) as threads:
        pages = list(threads.map(finish, range(8)))
    assert all(page.endswith("</html>") and f">run-{n}<" in page for n, page in enumerate(pages))
    assert listed(store) == [f"run-{n}" for n in reversed(range(8))]


def test_an_index_that_cannot_be_written_is_only_a_warning(tmp_path, capsys):
    store = Store(tmp_path)
    store.index_page.mkdir(parents=True)
    write_index_page(store)
    assert "the index of runs was not written" in capsys.readouterr().err


@pytest.mark.browser
def test_the_index_of_several_evals_keeps_text_as_text(tmp_path):
    store = Store(tmp_path)
    add_run(store, 0, eval=f"{HOSTILE}.yaml", commit="1" * 40, branch=HOSTILE)
    add_run(store, 1, kind="nightly", status="unfinished", result=None, headline="outage")
    write_trend_page(store, "eval.yaml")
    check_page(store.index_page, shows=[f"{HOSTILE}.yaml", "Outage", "No report on disk", "Nightly trend of eval.yaml"])


@pytest.mark.browser
def test_a_year_of_nights_that_all_flip_makes_a_small_trend_page(tmp_path):
    store = sample_runs.nights(Store(tmp_path), 365, cases=60, flips=20)
    page = write_trend_page(store, "eval.yaml")
    assert page.read_text().count('<details class="night"') == 364 and page.stat().st_size < 1_000_000
    check_page(page, shows=["I was charged twice", "billing → returns"])
