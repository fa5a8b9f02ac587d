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
from ..views.grid import case_rows, report_frame
from ..views.metrics import levels, reliability
from ..views.sides import Side, judged_sides
from ..views.trials import cases_run
from .cases import CASE_FILES, CaseList, write_cases
from .render import write_page
from .transcripts import write_calls

_PARTS = ("calls", *CASE_FILES, "index.html")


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
    with _replacing(folder) as scratch:
        case_list = write_cases(scratch, result.provenance.eval, cases, [Side("Baseline", trials)], transcripts)
        view = {"headline": headlines.baseline_sentence(result), "trial_counts": headlines.trial_counts(result)}
        tables = {"metrics": levels(result.metrics), "reliability": levels(reliability(result))}
        write_page(
            scratch / "index.html", "baseline.html", **view, **tables, **_shared(result, cases, trials, case_list)
        )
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
    name, sides = result.provenance.eval, _sides(result, trials, _names(result, trials))
    with _replacing(folder) as scratch:
        case_list = write_cases(scratch, name, cases, sides, transcripts, splits, _pair(result))
        write_page(
            scratch / "index.html",
            "climb.html",
            examples=_examples(result, trials, case_list),
            causes=headlines.CAUSES,
            round_chart=progress.round_chart(result),
            tradeoff_chart=progress.tradeoff_chart(result),
            path=progress.adopted_path(result),
            rounds=[(one, headlines.gain_facts(one), progress.diff_lines(one.diff)) for one in result.rounds],
            has_calls=write_calls(scratch, name, calls),
            **_verdict_view(result),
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
    with _replacing(folder) as scratch:
        case_list = write_cases(scratch, result.provenance.eval, cases, sides, transcripts, splits, _pair(result))
        view = {"sides": headlines.side_facts(result), "diff": result.diff and progress.diff_lines(result.diff)}
        view |= _verdict_view(result) | _shared(result, cases, trials, case_list)
        write_page(scratch / "index.html", "verdict.html", **view)
    return folder / "index.html"


def _verdict_view(result: headlines.Judged) -> dict[str, Any]:
    return {
        "changes": headlines.verdict_changes(result),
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
    return {
        "result": result,
        "paired": paired,
        "side_names": headlines.side_names(result),
        "split": headlines.split_facts(judged) if judged else [],
        "noise": noisy and headlines.noise_facts(noisy.noise),
        "advice": noisy and headlines.noise_advice(noisy),
        "scope": scope,
        "tags": by_tag(cases, case_rows(fair, len(cases)), paired),
        "labels": confusion(cases, trials, fair.filter("after")),
        "labels_before": confusion(cases, trials, fair.filter("before")),
        "case_list": case_list,
        "has_transcripts": case_list.has_transcripts,
    }


def _examples(result: ClimbResult, trials: Sequence[Trial], case_list: CaseList) -> dict[str, str]:
    """A link to the worst trial of each case that triage names."""
    named = {finding.case_id for finding in headlines.findings(result)}
    best_first = sorted((one for one in trials if one.case_id in named), key=lambda one: -(one.counted or 0))
    return {one.case_id: case_list.link(one) for one in best_first}


def _sides(result: headlines.Judged, trials: Sequence[Trial], others: Mapping[str, str]) -> list[Side]:
    compared: dict[str, str] = {}
    for variant, name in zip(headlines.compared(result), headlines.side_names(result), strict=True):
        compared.setdefault(variant, name)
    return judged_sides(trials, compared, others)


def _pair(result: headlines.Judged) -> tuple[int | None, int]:
    old, new = headlines.compared(result)
    return (None, 0) if old == new else (0, 1)


def _names(result: ClimbResult, trials: Sequence[Trial]) -> dict[str, str]:
    """What to call each variant's search trials, in the order that the variants were tried."""
    names = {result.provenance.variant: "Baseline in the search"}
    for one in result.rounds:
        if one.variant:
            names.setdefault(one.variant, f"Round {one.number}")
    for variant in sorted({trial.variant for trial in trials}):
        names.setdefault(variant, f"Variant {variant[:8]}")
    return names
