"""Markdown for a pull request or a Prefect artifact. It is made from results alone, which hold no held-out case.

Text that a model or a user wrote goes only into code spans and fenced blocks. Those are the only places where every
renderer leaves HTML, links, `@mentions` and `#references` inert: backslash escapes do not stop GitHub's mentions.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from urllib.parse import quote

from evalclimb.core.results import (
    BaselineResult,
    Check,
    ClimbResult,
    Finding,
    MetricChange,
    Round,
    RunResult,
    VerdictResult,
)
from evalclimb.core.text import clean, iso, plural, shorten
from evalclimb.stats.alarms.regression import NightlyResult

from .formats import count, dollars, duration, interval, moment, percent, points, preview, words
from .outcomes import ATTENTION
from .views import headlines
from .views.charts import Figure, figure
from .views.metrics import mean, reliability

_BLOCK_LIMIT = 6_000
_DIFFS_LIMIT = 30_000
"""A pull request's body holds 65,536 characters."""
_ROWS_LIMIT = 40
_ACTIVE = re.compile(r"[\\`*\[\]<>|~@#&{}]|(?<![^\W_])_|_(?![^\W_])|://|:\w+:|www\.|\bGH-\d|\$(?!\d)", re.IGNORECASE)
_WORD = re.compile(r"(?P<before>\(?)`(?P<code>[^`]+)`(?P<after>[.,;:)]*)(?!\S)|\S+")
_BLOCK_START = re.compile(r"[-+=]|\d+[.)](?!\d)")


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def code(text: str) -> str:
    """Any text as a code span on one line. A bar would end a table's cell even there, so it becomes a broken bar."""
    line = " ".join(text.split()).replace("|", "¦")
    return f"{_ticks(line, 1)} {line} {_ticks(line, 1)}" if "`" in line else f"`{line}`" if line else ""


def prose(text: str) -> str:
    """One of our own sentences, which may quote other people's text. Words that could act become code spans."""

    def inert(word: re.Match[str]) -> str:
        if word["code"]:
            return word["before"] + code(word["code"]) + word["after"]
        active = _ACTIVE.search(word[0]) or (word.start() == 0 and _BLOCK_START.match(word[0]))
        return code(word[0]) if active else word[0]

    return _WORD.sub(inert, " ".join(text.split()))


def block(text: str, language: str = "text") -> str:
    """Any text as a fenced block that it cannot close."""
    text = shorten(text, _BLOCK_LIMIT).strip("\n")
    return f"{_ticks(text, 3)}{language}\n{text}\n{_ticks(text, 3)}"


def link(label: str, address: str) -> str:
    """A link to one of our own URLs. A path cannot be followed from a web page, so it is shown as text."""
    return f"[{label}]({quote(address, safe=':/%?=&#[]')})" if is_url(address) else f"{label}: {code(address)}"


def is_url(address: str) -> bool:
    return address.startswith(("http://", "https://"))


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table, or nothing when there are no rows. The cells must already be Markdown."""
    lines = [f"| {' | '.join(row)} |" for row in rows]
    if len(lines) > _ROWS_LIMIT:
        lines[_ROWS_LIMIT:] = ["", f"The report has {count(len(lines) - _ROWS_LIMIT)} more."]
    return "\n".join([f"| {' | '.join(head)} |", "|---" * len(head) + "|", *lines]) if lines else ""


def document(*parts: str) -> str:
    return clean("\n\n".join(filter(None, parts))) + "\n"


def checks_table(title: str, checks: Sequence[Check]) -> str:
    labels = {"pass": "Pass", "warn": "**Warn**", "fail": "**Fail**"}
    return table(
        [title, "Result", "Detail"], ([prose(words(c.name)), labels[c.status], prose(c.message)] for c in checks)
    )


def _facts(pairs: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- {name}: {value}" for name, value in pairs)


def _findings(findings: Sequence[Finding]) -> str:
    def row(one: Finding) -> list[str]:
        fix = f"{code(preview(one.fix, 200))} ({'approved' if one.approved else 'not approved'})" if one.fix else ""
        return [code(one.case_id), headlines.CAUSES[one.cause], code(preview(one.reason, 200)), fix]

    return table(["Train case", "Cause", "Reason", "Proposed fix"], map(row, findings))


def _footer(result: RunResult) -> str:
    made = result.provenance
    notes = [f"**Note:** {prose(note)}" for note in made.notes]
    spent = "cost unknown" if result.cost_usd is None else f"{dollars(result.cost_usd)} spent"
    about = [f"Run {code(result.run_id)}", code(made.setup), spent, duration(made.seconds)]
    return "\n\n".join([*notes, " · ".join(filter(None, about))])


def _figures(heading: str, figures: Iterable[Figure]) -> str:
    """The names must already be Markdown."""
    rows = [[one.name, f"**{one.value}**", one.interval, count(one.cases)] for one in figures]
    return table([heading, "Value", "95% interval", "Cases"], rows)


def _estimates(result: BaselineResult) -> list[str]:
    return [
        _figures("Metric", (figure(code(name), one) for name, one in result.metrics.items())),
        _figures("All of k tries pass", (figure(name, one) for name, one in reliability(result).items())),
    ]


def baseline_markdown(result: BaselineResult) -> str:
    trials = f"{count(sum(result.trials.values()))} ({headlines.trial_counts(result)})"
    return document(
        f"## {'Partial baseline' if result.partial else 'Baseline'} of {code(result.provenance.eval)}",
        f"**{headlines.baseline_sentence(result)}**",
        *_estimates(result),
        checks_table("Health check", result.checks),
        _facts([("Trials", trials), *headlines.noise_facts(result.noise)]),
        prose(headlines.noise_advice(result)),
        _footer(result),
    )


def _metric_changes(result: headlines.Judged) -> str:
    def row(name: str, one: MetricChange) -> list[str]:
        gain = figure(name, one.gain, points)
        return [code(name), mean(one.baseline), mean(one.final), f"**{gain.value}**", gain.interval, one.standing]

    rows = result.details.by_name if headlines.has_patch(result) else {}
    head = ["Metric", *headlines.side_names(result), "Gain in points", "95% interval", "Role"]
    return table(head, (row(name, one) for name, one in rows.items()))


def _verdict_parts(result: headlines.Judged) -> list[str]:
    verdict = result.details
    scores = [figure(name, score) for name, score in headlines.verdict_scores(result)]
    return [
        f"## {'Merge' if verdict.merge else 'Do not merge'}: {code(result.provenance.eval)}",
        prose(verdict.summary),
        _figures(prose(headlines.verdict_scope(result)), [*scores, *headlines.verdict_changes(result)]),
        _metric_changes(result),
        prose(verdict.method),
        checks_table("Guardrail", verdict.guardrails),
        checks_table("Health check", result.checks),
    ]


def verdict_markdown(result: VerdictResult) -> str:
    sides = [(name, code(text)) for name, text in headlines.side_facts(result) if text]
    return document(
        *_verdict_parts(result),
        result.diff and block(result.diff, "diff"),
        _facts([*sides, *headlines.split_facts(result)]),
        _footer(result),
    )


def climb_markdown(result: ClimbResult) -> str:
    held = list(dict.fromkeys(name for one in result.rounds for name in one.held))
    head = ["Round", "Decision", "Train", "Test", *(f"Held: {code(name)}" for name in held), "Reason"]
    return document(
        *_verdict_parts(result),
        "### Rounds",
        table(head, (_round_row(one, held) for one in result.rounds)),
        f"{prose(result.stopped)} Gains by round are in points. They chose the patches, so they overstate the gain.",
        *_kept(result.rounds),
        _findings([one for one in headlines.findings(result) if one.fix]),
        _facts(headlines.split_facts(result)),
        _footer(result),
    )


def _round_row(one: Round, held: Sequence[str]) -> list[str]:
    gains = [points(gain.mean) if gain else "" for gain in (one.train_gain, one.test_gain, *map(one.held.get, held))]
    decision = words(one.decision) + (", **flagged**" if one.flags else "")
    return [str(one.number), decision, *gains, prose(preview(one.public_reason, 240))]


def _kept(rounds: Sequence[Round]) -> list[str]:
    kept = [f"#{round_markdown(one).rstrip()}" for one in rounds if one.decision == "kept"]
    shown = [text for n, text in enumerate(kept, 1) if sum(map(len, kept[:n])) <= _DIFFS_LIMIT]
    left = len(kept) - len(shown)
    return [*shown, f"The report has {plural(left, 'more kept round')}." if left else ""]


def round_markdown(round: Round) -> str:
    held = (
        (f"Held {code(name)}", f"{points(gain.mean)} points from the baseline") for name, gain in round.held.items()
    )
    return document(
        f"### Round {round.number}: {round.decision}",
        prose(round.public_reason),
        _facts([*headlines.gain_facts(round), *held, *(("**Flag**", prose(flag)) for flag in round.flags)]),
        round.rationale and block(round.rationale),
        round.diff and block(round.diff, "diff"),
        _findings(round.findings),
    )


def nights_table(nights: Sequence[NightlyResult | datetime], reports: Mapping[str, str]) -> str:
    """A row for each night, or for the time of an outage. `reports` has the addresses of reports, by run."""

    def row(one: NightlyResult | datetime) -> list[str]:
        if isinstance(one, datetime):
            return [moment(iso(one)), "", "", "", "Outage"]
        night, when, address = one.night, moment(one.provenance.started), reports.get(one.run_id, "")
        drop, outcome = (night.score or night).drop, words(night.outcome)
        return [
            link(when, address) if is_url(address) else when,
            f"**{percent(one.score.mean)}**",
            interval(one.score),
            "" if drop is None else points(-drop),
            (f"{ATTENTION} **{outcome}**" if night.low else outcome)
            + (f" in {code(night.metric)}" if night.metric else ""),
        ]

    return table(["Night", "Score", "95% interval", "Change in points", "Outcome"], map(row, nights))


def nightly_markdown(result: NightlyResult, gates: Sequence[Check] = ()) -> str:
    flips = ([code(flip.case_id), percent(flip.before, 0), percent(flip.now, 0)] for flip in result.flipped)
    flipped_in = f" in {code(result.night.metric)}" if result.night.metric else ""
    return document(
        f"## Nightly run of {code(result.provenance.eval)}",
        f"**{prose(result.night.summary)}**",
        headlines.baseline_sentence(result),
        checks_table("Gate", gates),
        *_estimates(result),
        table([f"Flipped case{flipped_in}", "Before", "Tonight"], flips),
        checks_table("Health check", headlines.health_checks(result)),
        f"Run {code(result.run_id)} · {dollars(result.cost_usd)} spent · {duration(result.provenance.seconds)}",
    )
