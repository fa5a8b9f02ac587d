"""What a run is likely to cost and how long it may take, said before anything is spent."""

from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

from ..adapters.graders import judge_models
from ..adapters.models.prices import Prices, is_local
from ..core.records import Eval, Usage, Variant
from ..core.text import as_text, plural

_CHARS_PER_TOKEN = 3.5
_REPLY_TOKENS = 300
_CALL_SECONDS, _LOCAL_SECONDS = 3.0, 0.3


class Forecast(NamedTuple):
    usd: float | None
    seconds: float


def forecast(eval: Eval, variant: Variant, trials: int, others: Mapping[str, tuple[int, Usage]] = {}) -> Forecast:
    """A guess from the length of the prompts. `others` has, by model, calls that are made one at a time."""
    settings, model = eval.settings, variant.api.model
    case_tokens = fmean(len(as_text(case.input)) for case in eval.cases[:1000]) / _CHARS_PER_TOKEN
    prompt_tokens = sum(map(len, variant.files.values())) / _CHARS_PER_TOKEN
    reply_tokens = min(_REPLY_TOKENS, variant.api.max_tokens or _REPLY_TOKENS)
    judged = Usage(round(case_tokens) + reply_tokens + 600, _REPLY_TOKENS)
    calls = [(judge, trials, judged) for judge in judge_models(settings.grader)]
    if model:
        calls.append((model, trials, Usage(round(case_tokens + prompt_tokens), reply_tokens)))
    at_once = min(settings.concurrency, max(trials, 1))
    seconds = sum(n * (_LOCAL_SECONDS if is_local(name) else _CALL_SECONDS / at_once) for name, n, _ in calls)
    seconds += sum(n * 10 * _CALL_SECONDS for n, _ in others.values())
    prices = Prices(settings.prices)
    costs = [(n, prices.cost(name, usage)) for name, n, usage in [*calls, *((m, *c) for m, c in others.items())]]
    if settings.batch and not others:
        costs, seconds = [*costs[:-1], (trials, costs[-1][1] and costs[-1][1] / 2)], 3600
    unknown = any(cost is None for _, cost in costs)
    return Forecast(None if unknown else sum(n * (cost or 0) for n, cost in costs), seconds)


def describe(eval: Eval, variant: Variant, expected: Forecast) -> str:
    app, budget = eval.settings.app, eval.settings.budget_usd
    if expected.usd is None:
        money = "an unknown cost (state the model's price under `prices`)"
    else:
        money = "no cost" if not expected.usd else "under $0.01" if expected.usd < 0.01 else f"${expected.usd:,.2f}"
    seconds = expected.seconds
    time = f"{max(seconds, 1):.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"
    cap = f" The budget is ${budget:g}." if budget is not None else ""
    if (app.python or app.command) and not variant.api.model:
        judging = f" Grading and proposing: roughly {money}." if expected.usd else ""
        return f"Time and cost depend on your app, whose calls to Claude are metered as it runs.{judging}{cap}"
    return f"Roughly {time} and {money}.{cap}"


def size(eval: Eval, variant: Variant) -> str:
    app = eval.settings.app
    what = variant.api.setup or ("recorded outputs" if app.recorded else "your app")
    cases, repeats = len(eval.cases), eval.settings.repeats
    return f"{plural(cases, 'case')} × {plural(repeats, 'repeat')} × {what} = {plural(cases * repeats, 'trial')}"
