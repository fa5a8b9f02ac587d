"""The reports of a baseline and of a climb."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ..core.records import Call, Case, Result, Role, Side, Transcript
from ..core.results import BaselineResult, ClimbResult
from . import headlines, progress
from .grid import FIRST_ROWS, baseline_standings, climb_standings, grid
from .render import write_page
from .transcripts import Context, write_calls, write_transcripts

_PARTS = ("calls", "transcripts", "trials.jsonl", "index.html")


@contextmanager
def _replacing(folder: Path) -> Generator[Path]:
    """A scratch folder that replaces the report in `folder` once it is whole. Other files there are left alone."""
    folder.mkdir(parents=True, exist_ok=True)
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
    results: Sequence[Result],
    transcripts: Iterable[Transcript],
) -> Path:
    """Write the report and return its index.html. `transcripts` is read once, and has an entry for each result."""
    context = Context(result.provenance.eval, {case.id: case for case in cases}, {}, {})
    standings = baseline_standings(cases, results)
    with _replacing(folder) as scratch:
        links = write_transcripts(scratch, context, transcripts)
        write_page(
            scratch / "index.html",
            "baseline.html",
            result=result,
            sentence=headlines.baseline_sentence(result),
            trial_counts=headlines.trial_counts(result),
            noise=headlines.noise_facts(result.noise),
            grid=grid(standings, context, links),
            first_rows=FIRST_ROWS,
            has_transcripts=bool(links),
        )
    return folder / "index.html"


def write_climb(
    folder: Path,
    result: ClimbResult,
    cases: Sequence[Case],
    sides: Mapping[str, Side],
    results: Sequence[Result],
    transcripts: Iterable[Transcript],
    calls: Iterable[tuple[Role, str, Call]] = (),
) -> Path:
    """Like `write_baseline`. `calls` holds the role, label and call of each request of the proposer and of triage."""
    baseline, final = result.provenance.variant, result.final_variant
    context = Context(result.provenance.eval, {case.id: case for case in cases}, sides, _names(result, results))
    standings = climb_standings(cases, results, baseline, final)
    with _replacing(folder) as scratch:
        links = write_transcripts(scratch, context, transcripts)
        write_page(
            scratch / "index.html",
            "climb.html",
            result=result,
            paired=baseline != final,
            figures=headlines.verdict_figures(result),
            noise=headlines.noise_facts(result.noise),
            split=headlines.split_facts(result),
            causes=headlines.CAUSES,
            round_chart=progress.round_chart(result),
            tradeoff_chart=progress.tradeoff_chart(result),
            path=progress.adopted_path(result),
            rounds=[(one, headlines.gain_facts(one), progress.diff_lines(one.diff)) for one in result.rounds],
            grid=grid(standings, context, links),
            first_rows=FIRST_ROWS,
            has_transcripts=bool(links),
            has_calls=write_calls(scratch, context.name, calls),
        )
    return folder / "index.html"


def _names(result: ClimbResult, results: Sequence[Result]) -> dict[str, str]:
    """What to call each variant, in the order that they were tried."""
    names = {result.provenance.variant: "baseline"}
    for one in result.rounds:
        if one.variant:
            names.setdefault(one.variant, f"round {one.number}{' (final)' * (one.variant == result.final_variant)}")
    names.setdefault(result.final_variant, "final")
    for variant in sorted({trial.variant for trial in results}):
        names.setdefault(variant, f"variant {variant[:8]}")
    return names
