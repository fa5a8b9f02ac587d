"""What a run is likely to cost and how long it may take, said before anything is spent."""

import math
from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

from evalclimb.apps import runs_code
from evalclimb.apps.conversation.cases import played
from evalclimb.apps.conversation.user import user_request
from evalclimb.apps.function import AppFunction
from evalclimb.core.eval import Eval
from evalclimb.core.messages.content import without_base64
from evalclimb.core.messages.scenarios import scenario_of
from evalclimb.core.records import Usage, Variant
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.core.settings.grader import JudgeSettings, ProgramSettings, each_grader
from evalclimb.core.text import as_text, plural
from evalclimb.graders import judge_models
from evalclimb.providers import is_local, provider_of
from evalclimb.providers.local.schema import constraint
from evalclimb.providers.prices import Prices, unpriced
from evalclimb.providers.requests import default_max_tokens

from ...storage.runs import list_runs, load_variant
from ...storage.store import Store, has_store
from ...storage.trials import Measured, measure, pools_of, total_cost

_CHARS_PER_TOKEN = 3.5
_REPLY_TOKENS, _JUDGE_PROMPT_TOKENS = 300, 600
_CALL_SECONDS = 3.0
_LOCAL_FRAME_TOKENS = 26
"""What a local model reads for a trial beside its case: the chat's markers, and half a block of the system prompt."""
_LOCAL_PROPOSAL_TOKENS = 1500
"""A glossary for eight labels takes twice as many, and later changes to it fewer."""
_RECENT_RUNS = 20
_TURNS = 5
"""The user's messages in a conversation, until stored ones tell."""
_USER_REPLY_TOKENS = 150


class Forecast(NamedTuple):
    usd: float | None
    """None when a price is unknown."""
    seconds: float
    """NaN when a local model has not been timed yet."""
    measured: bool
    """Whether it rests on stored trials. Otherwise it is a guess from the length of the prompts."""
    longest_usd: float | None = None
    """The cost if every reply of the app ran to `max_tokens`."""
    user_usd: float | None = 0.0
    """The simulated user's part of `usd`."""
    proposer_usd: float | None = 0.0
    """The proposer's part of `usd`, which is always a guess."""


def _stored(eval: Eval, variant: Variant, grader: str) -> Measured | None:
    """Measure this variant's stored trials, or else those of a recent variant with the same API settings."""
    if not has_store(eval.folder):
        return None
    store = Store(eval.folder)
    if own := measure(store, pools_of(store, variant.id), grader):
        return own
    runs = list_runs(store, eval.path.name)[-_RECENT_RUNS:]
    recent = dict.fromkeys(run.variant for run in reversed(runs) if run.variant)  # An interview's run has none.
    tried = [(name, pools) for name in recent if (pools := pools_of(store, name))]
    alike = [pool for name, pools in tried if load_variant(store, name).api == variant.api for pool in pools]
    return measure(store, alike, grader)


def _case_tokens(eval: Eval) -> float:
    return fmean(len(as_text(without_base64(case.input))) for case in eval.cases[:1000]) / _CHARS_PER_TOKEN


def _local_trial_tokens(eval: Eval, variant: Variant, trial: Measured) -> float:
    """What a local model computes for a trial. It reads the system prompt once, and picks a label in one step."""
    case, prompt = _case_tokens(eval), sum(map(len, variant.files.values())) / _CHARS_PER_TOKEN
    picks = constraint(eval.settings.app.output_schema)["endings"]
    return case + _LOCAL_FRAME_TOKENS + (0 if picks else max(trial.tokens - case - prompt, 0))


def _seconds(model: str, tokens: float, elsewhere: float) -> float:
    """The time of so many tokens on a local model, as measured on this machine. Any other model takes `elsewhere`."""
    provider, name = provider_of(model)
    return tokens * (provider.seconds_per_token(name) or math.nan) if provider.local else elsewhere


def _played_share(eval: Eval) -> float:
    return len(played(eval)) / len(eval.cases) if eval.settings.simulated_user else 0.0


def _turns(eval: Eval) -> int:
    return min(_TURNS, user.max_turns) if (user := eval.settings.simulated_user) else 0


def _user_part(eval: Eval, stored: Measured | None, at_once: int) -> tuple[float | None, float]:
    """What the simulated user adds to the mean trial, in dollars and in seconds of the run."""
    settings = eval.settings
    if not (settings.simulated_user and (model := settings.user_model)):
        return 0.0, 0.0
    share, turns = _played_share(eval), _turns(eval)
    opening = user_request(settings.simulated_user, scenario_of(played(eval)[0].input), [])
    calls = min(turns + 1, settings.simulated_user.max_turns)  # The last is the one in which it leaves.
    read = len(as_text(opening)) / _CHARS_PER_TOKEN + (calls - 1) / 2 * _REPLY_TOKENS
    usage = Usage(round(calls * read), calls * _USER_REPLY_TOKENS)
    usd = stored.user_usd if stored and stored.user_usd else Prices(settings.prices).cost(model, usage)
    seconds = _seconds(model, usage.input_tokens + usage.output_tokens, calls * _CALL_SECONDS / at_once)
    return usd and share * usd, share * seconds


def _guess(eval: Eval, variant: Variant) -> tuple[Measured, float | None]:
    """One trial of one call a turn with a short reply, and what the longest reply would add to its cost."""
    api, prices = variant.api, Prices(eval.settings.prices)
    asked = round(_case_tokens(eval) + sum(map(len, variant.files.values())) / _CHARS_PER_TOKEN)
    if not api.model:
        return Measured(0.0, 0.0, asked + _REPLY_TOKENS, None), 0.0
    longest = api.max_tokens or default_max_tokens(api)
    reply, batch = min(_REPLY_TOKENS, longest), eval.settings.batch
    calls = 1 + _played_share(eval) * (_turns(eval) - 1)
    usage = Usage(round(calls * (asked + (calls - 1) / 2 * reply)), round(calls * reply))
    usual = Measured(prices.cost(api.model, usage, batch=batch), calls * _CALL_SECONDS, asked + calls * reply, None)
    return usual, prices.cost(api.model, Usage(0, round(calls * (longest - reply))), batch=batch)


def forecast(
    eval: Eval, variant: Variant, trials: int, grader: str = "", others: Mapping[str, tuple[int, Usage]] = {}
) -> Forecast:
    """Forecast so many graded trials. `grader` is a fingerprint, and `others` has further calls, by model."""
    settings, prices = eval.settings, Prices(eval.settings.prices)
    stored = _stored(eval, variant, grader)
    judges = [one.model for one in each_grader(settings.grader) if isinstance(one, JudgeSettings)]
    trial, longer = (stored, None) if stored else _guess(eval, variant)
    judged = Usage(round(trial.tokens) + _JUDGE_PROMPT_TOKENS, _REPLY_TOKENS)
    grading = total_cost(prices.cost(judge, judged) for judge in judges)
    at_once = min(settings.concurrency, max(trials, 1))
    user_usd, user_seconds = _user_part(eval, stored, at_once)
    each = total_cost([trial.usd, user_usd, grading if trial.grading_usd is None else trial.grading_usd])
    costs = [(trials, each), *((count, prices.cost(model, usage)) for model, (count, usage) in others.items())]
    parts = [None if cost is None else count * cost for count, cost in costs]
    usd = total_cost(parts)

    model = variant.api.model or ""
    seconds = _seconds(
        model, _local_trial_tokens(eval, variant, trial) if is_local(model) else 0, trial.seconds / at_once
    )
    seconds += user_seconds + sum(
        _seconds(judge, judged.input_tokens + judged.output_tokens, _CALL_SECONDS / at_once) for judge in judges
    )
    # Proposals are long, and go one at a time.
    proposing = (
        count * _seconds(name, _LOCAL_PROPOSAL_TOKENS, 10 * _CALL_SECONDS) for name, (count, _) in others.items()
    )
    seconds = (trials and trials * seconds) + sum(proposing)
    grader_spends = judges or any(isinstance(one, ProgramSettings) for one in each_grader(settings.grader))
    measured = bool(stored) and (trial.grading_usd is not None or not grader_spends)
    measured &= bool(trial.user_usd or not user_usd)
    longest = usd + trials * longer if usd and longer else None
    seconds = 3600 if settings.batch and not others else seconds
    return Forecast(usd, seconds, measured, longest, user_usd and trials * user_usd, total_cost(parts[1:]))


def in_words(usd: float) -> str:
    return "no cost" if not usd else "under $0.01" if usd < 0.01 else f"${usd:,.2f}"


def over_budget(settings: EvalSettings, usd: float) -> str:
    if settings.budget_usd is None or usd <= settings.budget_usd:
        return ""
    unless = f"unless you raise {settings.budget_setting}"
    return f" That is over the limit of ${settings.budget_usd:g}, where the run stops {unless}."


def _why_unknown(eval: Eval, variant: Variant) -> str:
    settings, prices = eval.settings, Prices(eval.settings.prices)
    for model in filter(None, (variant.api.model, *judge_models(settings.grader), *settings.named_models)):
        if prices.cost(model, Usage()) is None:
            provider, name = provider_of(model)
            if settings.budget_usd is not None and not provider.self_hosted(name):
                return unpriced(model)
            return f"No limit holds {model}, unless you state its price under `prices`."
    return ""


def describe(eval: Eval, variant: Variant, expected: Forecast) -> str:
    whole = _describe(eval, variant, expected)
    if not expected.user_usd:
        return whole
    basis = "" if expected.measured else f", if a conversation takes {plural(_turns(eval), 'turn')}"
    amount = "roughly " * (expected.user_usd >= 0.01) + in_words(expected.user_usd)
    return f"{whole} The simulated user's part is {amount}{basis}."


def _describe(eval: Eval, variant: Variant, expected: Forecast) -> str:
    settings, usd, seconds = eval.settings, expected.usd, expected.seconds
    limit = f" The limit is ${settings.budget_usd:g}." if settings.budget_usd is not None else ""
    time = f"{max(seconds, 1):.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"
    if math.isnan(seconds):
        cost = "an unknown cost" if usd is None else in_words(usd)
        return f"A time that is known once the local model has been loaded here, and {cost}.{limit if usd else ''}"
    if usd is None:
        return f"Roughly {time}, at an unknown cost.{limit} {_why_unknown(eval, variant)}".rstrip()
    if settings.app.http:
        return f"Time and cost depend on your service, whose own spending is not seen.{limit if usd else ''}"
    if expected.measured and (usd or not runs_code(eval)):
        cost = f"{in_words(usd)}, going by stored trials"
        if guess := expected.proposer_usd:
            cost = (
                f"{in_words(usd)} if every round is used: {in_words(usd - guess)} going by stored trials, and a guess "
                f"of {in_words(guess)} for the proposer"
            )
        return f"Roughly {time} and {cost}.{over_budget(settings, usd) or limit}"
    app = settings.app
    several_calls = app.tools or app.skills or any(isinstance(c.input, dict) and "turns" in c.input for c in eval.cases)
    if app.kind == "function" and not AppFunction(eval).calls_models:
        return f"Time and cost depend on your app. It takes no `client`, so its own calls are not metered.{limit}"
    if app.kind not in ("model", "recorded") or several_calls:
        return f"Time and cost depend on your app. Its calls to a model are metered, and forecast as it runs.{limit}"
    if not usd:
        return f"Roughly {time} and no cost."
    longest = f", or {in_words(most)} if every reply runs to `max_tokens`" if (most := expected.longest_usd) else ""
    return f"Roughly {time} and {in_words(usd)} with short replies{longest}. The first trials will tell.{limit}"


def size(eval: Eval, variant: Variant) -> str:
    app = eval.settings.app
    what = variant.api.setup or ("recorded outputs" if app.recorded else "your app")
    cases, repeats = len(eval.cases), eval.settings.repeats
    return f"{plural(cases, 'case')} × {plural(repeats, 'repeat')} × {what} = {plural(cases * repeats, 'trial')}"
