"""Train evidence as text for a model: counts of every kind of failure, and examples spread over those kinds."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from evalclimb.core.errors import ProposalFailed
from evalclimb.core.evidence import Attempt, Evidence, Example
from evalclimb.core.json_values import unfenced
from evalclimb.core.messages.content import without_base64
from evalclimb.core.records import Call, Json
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.settings.climb import ProposerSettings
from evalclimb.core.text import as_text, shorten
from evalclimb.providers.requests import cached
from evalclimb.providers.structured import max_tokens_for, refusal_category

R = TypeVar("R", bound=BaseModel)

FIELD_CHARS = 4000
MOST_EXAMPLE_CHARS = 110_000
"""The most characters of failures and passes in one request of the proposer or of triage."""
_LABEL_CHARS = 60
_WORTH_AN_HOUR = 8000


def kind_of(example: Example) -> str:
    """A label for grouping failures: the nearest that we can get to a cause without reading the case."""
    worst = example.attempts[0]
    if worst.score is None:
        return f"no answer ({worst.status})"
    if failed := [name for name, grade in worst.metrics.items() if grade.score < 1 and len(worst.metrics) > 1]:
        return f"{_symptom(example)}; short on {', '.join(failed)}".removeprefix("other; ")
    return _symptom(example)


def _symptom(example: Example) -> str:
    worst = example.attempts[0]
    got, expected = worst.extracted or worst.output.strip(), as_text(example.expected)
    is_label = example.expected is not None and not isinstance(example.expected, dict)
    if is_label and max(len(expected), len(got)) <= _LABEL_CHARS and not got[:1].isdigit():
        return f"expected {json.dumps(expected, ensure_ascii=False)}, got {json.dumps(got, ensure_ascii=False)}"
    return f"tagged {', '.join(example.tags)}" if example.tags else "other"


def failure_table(failures: Sequence[Example]) -> str:
    counts = Counter(sorted(map(kind_of, failures))).most_common()
    lines = [f"{count} × {kind}" for kind, count in counts[:15]]
    if rest := sum(count for _, count in counts[15:]):
        lines.append(f"{rest} × rarer kinds")
    return "\n".join(lines)


def metrics_note(evidence: Evidence, for_triage: bool = False) -> list[str]:
    """The metrics and the part of each, or nothing for an eval that has none."""
    if not evidence.metrics:
        return []
    lines = [
        json.dumps({"name": name, **level.model_dump(exclude_none=True)}, ensure_ascii=False).replace("</", "<\\/")
        for name, level in evidence.metrics.items()
    ]
    said = "Each attempt is graded on these metrics. Its `score` is the `target`, and a failure falls short on that."
    if for_triage:
        said += " Say whose fault that shortfall is; the other metrics are there to help you."
    elif evidence.margin is not None:
        said += (
            " A change is judged by the target, and is reverted whatever it gains if a `held` metric falls more than "
            f"{100 * evidence.margin:g} points below the original baseline, counting all kept changes. So check what "
            "yours would do to each held metric, on the passes too. A past round broke a case if a held metric fell on "
            "it, even where it fixed the target. A metric marked `other` decides nothing itself."
        )
    return [tagged("metrics", "\n".join([said, *lines]))]


def spread(examples: Sequence[Example]) -> list[Example]:
    """The examples, interleaved by kind with the most common first, so that any prefix shows every kind."""
    kinds = defaultdict[str, list[Example]](list)
    for example in examples:
        kinds[kind_of(example)].append(example)
    turns = zip_longest(*sorted(kinds.values(), key=len, reverse=True))
    return [example for turn in turns for example in turn if example]


def example_line(example: Example, field_chars: int = FIELD_CHARS) -> str:
    """One line of JSON, so that nothing in a case can pass for an instruction or close a tag."""

    def cut(value: object) -> object:
        value = without_base64(value)
        return value if len(as_text(value)) <= field_chars else shorten(as_text(value), field_chars)

    def graded(attempt: Attempt) -> Json:
        """Each metric is cut apart, so that a long reason hides no other metric."""
        metrics = {
            name: {"score": round(grade.score, 3)} | ({"reason": cut(grade.reason)} if grade.reason else {})
            for name, grade in attempt.metrics.items()
        }
        return {"metrics": metrics} if metrics else {}

    def repeats(attempt: Attempt) -> bool:
        return any(grade.reason == attempt.reason for grade in attempt.metrics.values())

    distinct = {
        (x.output, x.extracted, x.score, x.ended, *(one.score for one in x.metrics.values())): x
        for x in example.attempts
    }
    shown = [*distinct.values()]
    attempts = [
        {
            name: cut(value)
            for name, value in attempt.model_dump(exclude={"extracted", "metrics"}).items()
            if value not in ("", [])
            and (name, value) != ("status", "ok")
            and not (name == "reason" and repeats(attempt))
        }
        | graded(attempt)
        for attempt in (shown if len(shown) < 3 else [shown[0], shown[-1]])
    ]
    fields = example.model_dump(exclude={"attempts", "score"}, exclude_defaults=True)
    line = {name: cut(value) for name, value in fields.items() if value not in (None, [])}
    line |= {"mean_score": round(example.score, 2), "attempts": attempts}
    return json.dumps(line, ensure_ascii=False).replace("</", "<\\/")


def within(examples: Sequence[Example], characters: int, field_chars: int = FIELD_CHARS) -> list[str]:
    """The lines of as many of the first examples as fit, and of at least one."""
    lines: list[str] = []
    for line in (example_line(example, field_chars) for example in examples):
        characters -= len(line)
        if characters < 0 and lines:
            break
        lines.append(line)
    return lines


def tagged(tag: str, body: str, **attributes: object) -> str:
    opening = " ".join([tag, *(f"{name}={json.dumps(str(value))}" for name, value in attributes.items())])
    return f"<{opening}>\n{body}\n</{tag}>"


def user_blocks(lasting: Sequence[str], shared: Sequence[str], own: Sequence[str], share: bool = True) -> list[Json]:
    """A message in up to three blocks, with cache breakpoints after the first two.

    `lasting` is the same all through a climb, whose rounds may be more than five minutes apart. `shared` is the same
    for the requests of one round, and is worth a breakpoint only if there is another to `share` it with.
    """
    first, second, last = ("\n\n".join(parts) + "\n\n" * bool(parts) for parts in (lasting, shared, own))
    blocks = cached(first, "1h" if len(first) > _WORTH_AN_HOUR else True) if first else []
    blocks += cached(second, True) if share else [{"type": "text", "text": second}]
    return [*blocks, {"type": "text", "text": last.rstrip()}]


def api_for(settings: ProposerSettings, model: str | None) -> ApiSettings:
    """The API settings of the proposer's calls, or of triage's. They leave a request's own cache breakpoints alone."""
    return settings.api(model).model_copy(update={"max_tokens": max_tokens_for(settings, model), "cache": None})


def instructions(name: str) -> str:
    """The system prompt in a file beside this one."""
    return Path(__file__).with_name(name).read_text("utf-8")


def require_whole(call: Call) -> None:
    if call.status == "truncated":
        raise ProposalFailed(
            "The reply was cut off at `max_tokens`. Make a smaller edit, or raise `proposer.max_tokens`."
        )
    if call.status != "ok":
        raise ProposalFailed(f"The reply ended with `{call.response.get('stop_reason')}`{refusal_category(call)}.")


def json_reply(call: Call, shape: type[R]) -> R:
    require_whole(call)
    try:
        return shape.model_validate_json(unfenced(call.text))
    except ValueError:
        raise ProposalFailed("The reply is not the JSON that was asked for.") from None
