from inspect import unwrap

import pytest

from evalclimb import flows
from evalclimb.core.errors import BadInput, Unfinished
from evalclimb.flows import deployed, hillclimb
from evalclimb.loading import load_eval
from evalclimb.storage.store import Store
from evalclimb.tasks.runtime.forecast import over_budget
from evalclimb.tasks.runtime.orchestration.deployments import write_prefect_yaml
from evalclimb.tasks.runtime.orchestration.events import triggered
from evalclimb.tasks.runtime.orchestration.reporter import PrefectReporter
from support.evals import tickets, write_eval


def test_a_triggered_climb_has_the_lower_budget_and_runs_alone(tmp_path):
    eval = load_eval(write_eval(tmp_path, tickets(5), budget_usd=20, triggered_climb={"budget_usd": 2}))
    with triggered(eval) as held:
        assert held.settings.budget_usd == 2
        with pytest.raises(Unfinished, match="already running"), triggered(eval):
            pass


@pytest.mark.parametrize(("settings", "why"), [({}, "does not allow"), ({"triggered_climb": {}}, "budget_usd")])
def test_a_climb_from_prefect_needs_consent_and_a_budget(tmp_path, provider, monkeypatch, settings, why):
    monkeypatch.setattr("evalclimb.tasks.runtime.orchestration.reporter.deployed", lambda: True)
    with pytest.raises(BadInput, match=why):
        hillclimb(write_eval(tmp_path, tickets(60), **settings))
    assert not provider.requests


def test_an_error_that_quotes_a_case_is_not_raised_to_prefect(tmp_path):
    cases = load_eval(write_eval(tmp_path, tickets(5))).cases
    (reporter := PrefectReporter("desk", Store(tmp_path))).protect(cases)
    with pytest.raises(Unfinished) as raised, reporter.redacting():
        try:
            raise KeyError(cases[3].input)
        except KeyError as error:
            raise ValueError("no such key") from error
    assert raised.value.__cause__ is None and raised.value.__suppress_context__
    with pytest.raises(BadInput) as raised, reporter.redacting():
        raise BadInput(f"Cannot use {cases[3].input}.")
    assert str(raised.value) == "Cannot use (held-out case)." and cases[3].input in raised.value.detail


def test_a_prefect_yaml_of_the_users_is_never_overwritten(tmp_path):
    path = write_eval(tmp_path, tickets(5))
    (tmp_path / "prefect.yaml").write_text("name: mine\n")
    with pytest.raises(BadInput, match="exists already"):
        write_prefect_yaml(path)
    assert (tmp_path / "prefect.yaml").read_text() == "name: mine\n"


@pytest.mark.parametrize(
    ("own", "limit", "setting"),
    [
        ({}, 50, "`triggered_climb.budget_usd`"),
        ({"budget_usd": None}, 50, "`triggered_climb.budget_usd`"),
        ({"budget_usd": 50}, 50, "`triggered_climb.budget_usd` and `budget_usd`"),
        ({"budget_usd": 3}, 3, "`budget_usd`"),
    ],
)
def test_a_forecast_names_the_setting_that_binds(tmp_path, own, limit, setting):
    with triggered(load_eval(write_eval(tmp_path, tickets(5), triggered_climb={"budget_usd": 50}, **own))) as held:
        said = over_budget(held.settings, 99)
    assert said == f" That is over the limit of ${limit}, where the run stops unless you raise {setting}."


@pytest.mark.parametrize("name", ["nightly", "hillclimb", "pipeline", "build_eval"])
def test_each_field_of_a_run_form_is_described_and_reaches_the_flow(monkeypatch, name):
    flow, calls = getattr(deployed, name), []
    monkeypatch.setattr(getattr(flows, name), "fn", lambda *arguments: calls.append(arguments))
    fields = flow.parameters.properties
    assert flow.name == getattr(flows, name).name and "apply" not in fields
    defaults = {key: field.get("default", "somewhere") for key, field in fields.items()}
    unwrap(flow.fn)(**defaults)
    for key, field in fields.items():
        assert field["title"][0].isupper() and field["description"].endswith(".")
        unwrap(flow.fn)(**defaults | {key: {"string": "7", "boolean": True}[field["type"]]})
    assert len(set(map(repr, calls))) == len(fields) + 1
