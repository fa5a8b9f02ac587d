"""The reports of a baseline, a night, a climb and a verdict."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from evalclimb.core.records import Call, Case, Role, Split, Transcript, Trial, Variant
from evalclimb.core.results import BaselineResult, ClimbResult, VerdictResult
from evalclimb.stats.alarms.regression import NightlyResult

from ..views import headlines, progress
from ..views.breakdown import by_tag, confusion, fair_trials
from ..views.changes.climb import Tried, net_change, tried
from ..views.changes.differences import Differences, RunFacts
from ..views.changes.losses import Pair, losses, metric_gains, pairs
from ..views.charts import ranges
from ..views.grid import case_rows, report_frame
from ..views.index import night_tone
from ..views.metrics import levels, reliability
from ..views.sides import Side, address, judged_sides
from ..views.trials import cases_run
from .cases import CaseList, write_cases
from .folders import PATCH_FILE, replacing_report
from .render import write_page
from .transcripts import write_calls


class EarlierNight(NamedTuple):
    """The run that a night is shown beside."""

    run: RunFacts
    differences: Differences
    trials: Sequence[Trial]
    """Under the ids that their cases have tonight."""
    transcripts: Iterable[Transcript]
    pruned: bool


class ClimbFiles(NamedTuple):
    """What the store holds of a climb's versions."""

    variants: Mapping[str, Variant] = {}
    patch: bytes | None = None


def write_baseline(
    folder: Path,
    result: BaselineResult,
    cases: Sequence[Case],
    trials: Sequence[Trial],
    transcripts: Iterable[Transcript],
) -> Path:
    """Write the report and return its index.html. `transcripts` is read once, and has an entry for each trial."""
    with replacing_report(folder) as scratch:
        case_list = write_cases(scratch, result.provenance.eval, cases, [Side("Baseline", trials)], transcripts)
        write_page(scratch / "index.html", "baseline.html", **_scored_view(result, cases, trials, case_list))
    return folder / "index.html"


def write_night(
    folder: Path,
    result: NightlyResult,
    cases: Sequence[Case],
    trials: Sequence[Trial],
    transcripts: Iterable[Transcript],
    earlier: EarlierNight | None,
) -> Path:
    """Like `write_baseline`, with the night's outcome first and its answers beside the earlier night's."""
    tonight, before = Side("Tonight", trials), earlier and Side("Earlier night", earlier.trials, borrowed=True)
    sides, stream = (
        [before, tonight] if before else [tonight],
        chain(transcripts, earlier.transcripts if earlier else ()),
    )
    with replacing_report(folder) as scratch:
        case_list = write_cases(scratch, result.provenance.eval, cases, sides, stream)
        write_page(
            scratch / "index.html",
            "nightly.html",
            **_scored_view(result, cases, trials, case_list) | {"kind": "Nightly run"},
            tone=night_tone(result.night.outcome, bool(result.night.low)),
            untrusted=any(check.status == "fail" for check in headlines.health_checks(result)),
            trend=PurePath(result.trend).name,
            earlier=earlier,
            losses=before
            and losses(cases, before, tonight, metric_gains(cases, before, tonight), case_list.written.gist),
        )
    return folder / "index.html"


def _scored_view(
    result: BaselineResult, cases: Sequence[Case], trials: Sequence[Trial], case_list: CaseList
) -> dict[str, Any]:
    """The view data of baseline.html."""
    return _shared(result, cases, trials, case_list) | {
        "kind": "Partial baseline" if result.partial else "Baseline",
        "headline": headlines.baseline_sentence(result),
        "trial_counts": headlines.trial_counts(result),
        "failing": len({trial.case_id for trial in trials if trial.counted is not None and trial.counted < 1}),
        "metrics": levels(result.metrics),
        "metric_links": [address(metric=name) for name in result.metrics],
        "reliability": levels(reliability(result)),
    }


def write_climb(
    folder: Path,
    result: ClimbResult,
    cases: Sequence[Case],
    splits: Mapping[str, Split],
    trials: Sequence[Trial],
    transcripts: Iterable[Transcript],
    calls: Iterable[tuple[Role, str, Call]] = (),
    files: ClimbFiles | None = None,
) -> Path:
    """Like `write_baseline`. `calls` holds the role, label and call of each request of the proposer and of triage."""
    name, (variants, patch) = result.provenance.eval, files or ClimbFiles()
    raced = tried(result, trials, variants)
    sides = _sides(result, trials, raced.names)
    with replacing_report(folder) as scratch:
        if patch:
            (scratch / PATCH_FILE).write_bytes(patch)
        case_list = write_cases(scratch, name, cases, sides, transcripts, splits, _pair(result))
        write_page(
            scratch / "index.html",
            "climb.html",
            net=net_change(result, variants),
            patch_file=patch and PATCH_FILE,
            raced=raced,
            round_links=_round_links(result, raced, case_list),
            case_ids={case.id for case in cases},
            causes=headlines.CAUSES,
            round_chart=progress.round_chart(result),
            tradeoff_chart=progress.tradeoff_chart(result),
            path=progress.adopted_path(result),
            rounds=[(one, headlines.gain_facts(one), progress.diff_lines(one.diff)) for one in result.rounds],
            has_calls=write_calls(scratch, name, calls),
            **_verdict_view(result, cases, sides, case_list),
            **_shared(result, cases, trials, case_list),
        )
    return folder / "index.html"


def write_verdict(
    folder: Path,
    result: VerdictResult,
    cases: Sequence[Case],
    splits: Mapping[str, Split],
    trials: Sequence[Trial],
    transcripts: Iterable[Transcript],
) -> Path:
    """Like `write_baseline`. It shows only the cases that ran."""
    cases, sides = cases_run(cases, trials), _sides(result, trials, {})
    with replacing_report(folder) as scratch:
        case_list = write_cases(scratch, result.provenance.eval, cases, sides, transcripts, splits, _pair(result))
        view = {"sides": headlines.side_facts(result), "diff": result.diff and progress.diff_lines(result.diff)}
        view |= _verdict_view(result, cases, sides, case_list) | _shared(result, cases, trials, case_list)
        write_page(scratch / "index.html", "verdict.html", **view)
    return folder / "index.html"


def _verdict_view(
    result: headlines.Judged, cases: Sequence[Case], sides: Sequence[Side], case_list: CaseList
) -> dict[str, Any]:
    """The losses are those of the verdict's own trials. The search's are only counted, as they chose the patches."""
    found, in_search = None, list[Pair]()
    if headlines.has_patch(result):
        old, new = (Side(side.name, [one for one in side.trials if one.fresh]) for side in sides[:2])
        in_search = pairs(cases, *([one for one in side.trials if not one.fresh] for side in sides[:2]))
        gains = {name: one.gain for name, one in result.details.by_name.items()}
        found = losses(cases, old, new, gains, case_list.written.gist, **{"only": "verdict"} if in_search else {})
    return {
        "losses": found,
        "worse_in_search": sum(one.change < 0 for one in in_search),
        "method": headlines.method(result),
        "changes": headlines.verdict_stats(result),
        "scores": ranges(headlines.verdict_scores(result)),
        "scores_heading": headlines.verdict_scope(result),
    }


def _shared(
    result: BaselineResult | headlines.Judged, cases: Sequence[Case], trials: Sequence[Trial], case_list: CaseList
) -> dict[str, Any]:
    """The view data of run.html."""
    judged = None if isinstance(result, BaselineResult) else result
    noisy = None if isinstance(result, VerdictResult) else result
    climb, paired = judged and headlines.compared(judged), bool(judged and headlines.has_patch(judged))
    frame = report_frame(cases, trials, climb)
    fair, scope = fair_trials(frame, paired) if paired or isinstance(result, ClimbResult) else (frame, "")
    names = headlines.side_names(result)
    # A link lists the cases that its figure counts, and no case that only the search ran.
    counted = {"only": "verdict"} if paired and not all(trial.fresh for trial in trials) else {}
    return {
        "result": result,
        "paired": paired,
        "side_names": names,
        "split": headlines.split_facts(judged) if judged else [],
        "noise": noisy and headlines.noise_facts(noisy.noise),
        "detectable": noisy and noisy.noise and headlines.detectable_stat(noisy.noise),
        "advice": noisy and headlines.noise_advice(noisy),
        "scope": scope,
        "tags": by_tag(cases, case_rows(fair, len(cases)), names if paired else None, counted),
        "labels": confusion(cases, trials, fair.filter("after"), counted),
        "labels_before": confusion(cases, trials, fair.filter("before"), counted | {"side": names[0], "against": ""}),
        "case_list": case_list,
        "has_transcripts": case_list.has_transcripts,
    }


def _round_links(result: ClimbResult, raced: Tried, case_list: CaseList) -> dict[int, str]:
    """For each round that ran, the address of its answers beside those of the version that it was raced against."""

    def side(variant: str) -> str | None:
        whole = dict(zip(headlines.compared(result), headlines.side_names(result), strict=True)).get(variant)
        return next((name for name in (raced.names.get(variant), whole, "Baseline") if name in case_list.names), None)

    links, best = dict[int, str](), result.provenance.variant
    for one in result.rounds:
        if one.variant and (name := side(one.variant)) != "Baseline":
            links[one.number] = address(side=name or "", against=side(best) or "", show="changed")
        best = one.variant if one.variant and one.decision == "kept" else best
    return links


def _sides(result: headlines.Judged, trials: Sequence[Trial], others: Mapping[str, str]) -> list[Side]:
    compared: dict[str, str] = {}
    for variant, name in zip(headlines.compared(result), headlines.side_names(result), strict=True):
        compared.setdefault(variant, name)
    return judged_sides(trials, compared, others)


def _pair(result: headlines.Judged) -> tuple[int | None, int]:
    old, new = headlines.compared(result)
    return (None, 0) if old == new else (0, 1)
