"""The reports of a baseline, a climb and a verdict."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from shutil import rmtree
from tempfile import TemporaryDirectory
from typing import Any

from evalclimb.core.records import Call, Case, Role, Split, Transcript, Trial
from evalclimb.core.results import BaselineResult, ClimbResult, VerdictResult

from ..views import headlines, progress
from ..views.breakdown import by_tag, confusion, fair_trials
from ..views.charts import ranges
from ..views.grid import case_rows, grid, report_frame
from ..views.metrics import levels, reliability
from ..views.trials import ReportContext, cases_run
from .render import write_page
from .transcripts import write_calls, write_transcripts

_PARTS = ("calls", "transcripts", "trials.jsonl", "index.html")


@contextmanager
def _replacing(folder: Path) -> Generator[Path]:
    """A scratch folder that replaces the report in `folder` once it is whole. Other files there are left alone."""
    folder.mkdir(parents=True, exist_ok=True)
    for killed in folder.glob(".writing-*"):
        rmtree(killed)
    with TemporaryDirectory(dir=folder, prefix=".writing-") as name:
        scratch = Path(name)
        yield scratch
        for part in _PARTS:
            if (folder / part).exists():
                (folder / part).rename(scratch / f"old-{part}")
            if (scratch / part).exists():
                (scratch / part).rename(folder / part)


def write_baseline(
    folder: Path,
    result: BaselineResult,
    cases: Sequence[Case],
    trials: Sequence[Trial],
    transcripts: Iterable[Transcript],
) -> Path:
    """Write the report and return its index.html. `transcripts` is read once, and has an entry for each trial."""
    context = ReportContext(result.provenance.eval, {case.id: case for case in cases}, trials, {}, {})
    with _replacing(folder) as scratch:
        links = write_transcripts(scratch, context, transcripts)
        view = {"headline": headlines.baseline_sentence(result), "trial_counts": headlines.trial_counts(result)}
        tables = {"metrics": levels(result.metrics), "reliability": levels(reliability(result))}
        write_page(scratch / "index.html", "baseline.html", **view, **tables, **_shared(result, context, links))
    return folder / "index.html"


def write_climb(
    folder: Path,
    result: ClimbResult,
    cases: Sequence[Case],
    splits: Mapping[str, Split],
    trials: Sequence[Trial],
    transcripts: Iterable[Transcript],
    calls: Iterable[tuple[Role, str, Call]] = (),
) -> Path:
    """Like `write_baseline`. `calls` holds the role, label and call of each request of the proposer and of triage."""
    by_id = {case.id: case for case in cases}
    context = ReportContext(result.provenance.eval, by_id, trials, splits, _names(result, trials))
    with _replacing(folder) as scratch:
        links = write_transcripts(scratch, context, transcripts)
        write_page(
            scratch / "index.html",
            "climb.html",
            examples=_examples(result, trials, links),
            causes=headlines.CAUSES,
            round_chart=progress.round_chart(result),
            tradeoff_chart=progress.tradeoff_chart(result),
            path=progress.adopted_path(result),
            rounds=[(one, headlines.gain_facts(one), progress.diff_lines(one.diff)) for one in result.rounds],
            has_calls=write_calls(scratch, context.name, calls),
            **_verdict_view(result),
            **_shared(result, context, links),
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
    names = dict(zip(headlines.compared(result), (result.against.ref, "working tree"), strict=True))
    context = ReportContext(result.provenance.eval, {c.id: c for c in cases_run(cases, trials)}, trials, splits, names)
    with _replacing(folder) as scratch:
        links = write_transcripts(scratch, context, transcripts)
        view = {"sides": headlines.side_facts(result), "diff": result.diff and progress.diff_lines(result.diff)}
        view |= _verdict_view(result) | _shared(result, context, links)
        write_page(scratch / "index.html", "verdict.html", **view)
    return folder / "index.html"


def _verdict_view(result: headlines.Judged) -> dict[str, Any]:
    return {
        "changes": headlines.verdict_changes(result),
        "scores": ranges(headlines.verdict_scores(result)),
        "scores_heading": headlines.verdict_scope(result),
    }


def _shared(
    result: BaselineResult | headlines.Judged, context: ReportContext, links: Mapping[str, str]
) -> dict[str, Any]:
    """The view data of run.html."""
    cases, trials = list(context.cases.values()), context.trials
    judged = None if isinstance(result, BaselineResult) else result
    noisy = None if isinstance(result, VerdictResult) else result
    climb, paired = judged and headlines.compared(judged), bool(judged and headlines.has_patch(judged))
    frame = report_frame(cases, trials, climb)
    rows = case_rows(frame, len(cases), bool(climb))
    fair, scope = fair_trials(frame, paired) if paired or isinstance(result, ClimbResult) else (frame, "")
    return {
        "result": result,
        "paired": paired,
        "side_names": headlines.side_names(result),
        "split": headlines.split_facts(judged) if judged else [],
        "noise": noisy and headlines.noise_facts(noisy.noise),
        "advice": noisy and headlines.noise_advice(noisy),
        "scope": scope,
        "tags": by_tag(cases, case_rows(fair, len(cases)) if climb else rows, paired),
        "labels": confusion(cases, trials, fair.filter("after")),
        "labels_before": confusion(cases, trials, fair.filter("before")),
        "grid": grid(rows, context, links),
        "has_transcripts": bool(links),
    }


def _examples(result: ClimbResult, trials: Sequence[Trial], links: Mapping[str, str]) -> dict[str, str]:
    """A link to the worst trial of each case that triage names."""
    named = {finding.case_id for finding in headlines.findings(result)}
    best_first = sorted((one for one in trials if one.case_id in named), key=lambda one: -(one.counted or 0))
    return {one.case_id: links[one.trial_id] for one in best_first}


def _names(result: ClimbResult, trials: Sequence[Trial]) -> dict[str, str]:
    """What to call each variant, in the order that they were tried."""
    names = {result.provenance.variant: "baseline"}
    for one in result.rounds:
        if one.variant:
            names.setdefault(one.variant, f"round {one.number}{' (final)' * (one.variant == result.final_variant)}")
    names.setdefault(result.final_variant, "final")
    for variant in sorted({trial.variant for trial in trials}):
        names.setdefault(variant, f"variant {variant[:8]}")
    return names
