"""A run has a limit, says from measured trials what it will cost, and calls unseen spend unknown."""

import re

import pytest

from evalclimb import load_eval
from evalclimb.apps import read_variant
from evalclimb.core.errors import BudgetSpent
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.flows import baseline, check, compare, runs
from evalclimb.tasks.runtime.console import Console, use_console
from evalclimb.tasks.runtime.forecast import Forecast, describe
from evalclimb.tasks.runtime.outlook import Outlook
from support.evals import router, rows, tickets, write_eval
from support.provider import reply

THINKER = {"model": "claude-opus-5-5", "system_prompt": "prompt.md", "effort": "high"}
EACH = (50 * 4 + 6000 * 20) / 1e6


def thinking(request):
    return reply(router(request), input_tokens=50, output_tokens=6000)


class Person(Console):
    attended = may_raise_limit = True

    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    def answer(self, question):
        self.asked.append(question.text)
        return self.answers.pop(0)


def test_the_default_limit_stops_a_run_that_thinks_long_and_the_forecast_says_so(tmp_path, provider, capsys):
    provider.behave = thinking
    path = write_eval(tmp_path, tickets(200), app=THINKER)
    assert "if every reply runs to `max_tokens`" in check(path).estimate
    with pytest.raises(BudgetSpent):
        baseline(path)
    assert 19 < len(provider.requests) * EACH <= 20
    assert f"will cost about ${200 * EACH:.2f}. That is over the limit of $20" in capsys.readouterr().err
    (tmp_path / "prompt.md").write_text("Another prompt.")
    assert f"${200 * EACH:.2f}, going by stored trials" in check(path).estimate

    result = baseline(write_eval(tmp_path, tickets(200), app=THINKER, budget_usd=None))
    assert (len(provider.requests), result.cost_usd) == (200, pytest.approx(200 * EACH))


def test_at_the_limit_a_terminal_is_asked(tmp_path, provider):
    provider.behave = thinking
    path = write_eval(tmp_path, tickets(30), app=THINKER | {"max_tokens": 6000}, budget_usd=1)
    with use_console(person := Person("yes", "no")), pytest.raises(BudgetSpent):
        baseline(path)
    assert [re.findall(r"\$\d", text) for text in person.asked] == [["$1", "$2"], ["$2", "$4"]]
    paid = len(provider.requests) * EACH
    assert 1.7 < paid <= 2
    assert runs(path)[0]["cost_usd"] == pytest.approx(paid)

    with pytest.raises(BudgetSpent, match=f"spent \\${paid:.2f} in all"):
        baseline(path)
    with use_console(person := Person("yes")):
        assert baseline(path).cost_usd == pytest.approx(30 * EACH)
    assert person.asked[0].endswith(f"It has spent ${paid:.2f} in all. Go on, up to $4?")


def test_the_forecast_is_said_again_only_when_it_was_off_by_half():
    def said(costs):
        lines = []
        outlook = Outlook(
            EvalSettings(cases="c.csv", app={"model": "m"}, grader="exact", budget_usd=None), lines.append
        )
        outlook.expect(len(costs), Forecast(10, 0, measured=True))
        outlook.begin(len(costs))
        for cost in costs:
            outlook.finished(cost)
        return [re.findall(r"\$([\d.]+\d)", line) for line in lines]

    assert said([0.14] * 100) == said([0.06] * 100) == said([None] * 100) == []
    assert said([0.04] * 100) == [["4.00", "10.00"]]
    assert said([0.1] * 10 + [1] * 90) == [["55.00", "10.00"], ["88.75", "55.00"]]


def test_answers_that_are_graded_again_are_no_further_trials():
    lines = []
    outlook = Outlook(EvalSettings(cases="c.csv", app={"model": "m"}, grader="exact"), lines.append)
    for count, usd, only_graded in (4, 1, False), (4, 0.25, True), (6, 1, False):
        outlook.begin(count)
        for _ in range(count):
            outlook.finished(usd, only_graded)
    assert lines == ["Going by its first 5 trials, this run will cost about $11.00."]


def test_a_climbs_forecast_tells_the_proposers_guess_from_what_was_measured(tmp_path):
    eval = load_eval(write_eval(tmp_path, tickets(5)))
    said = describe(eval, read_variant(eval), Forecast(0.11, 9, measured=True, proposer_usd=0.09))
    assert "$0.11 if every round is used: $0.02 going by stored trials, and a guess of $0.09 for the proposer" in said


def test_spend_that_was_not_seen_is_unknown(tmp_path, provider):
    provider.behave = router
    metered = baseline(write_eval(tmp_path, tickets(5)))
    (tmp_path / "app.py").write_text("def route(text):\n    return 'billing'\n")
    path = write_eval(tmp_path, tickets(5), app={"python": "app.py:route"})
    unseen = baseline(path)
    assert metered.cost_usd > 0 and unseen.cost_usd is None
    assert compare(path, metered.run_id, unseen.run_id).cost_ratio is None
    assert rows(path, f"SELECT DISTINCT cost_usd FROM trials WHERE run_id = '{unseen.run_id}'") == [(None,)]
