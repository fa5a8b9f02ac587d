"""One trial as it is read: first its grade and the reason, then the conversation."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from evalclimb.core.records import Call, Case, Transcript
from evalclimb.core.text import as_text, plural

from ...formats import dollars, duration
from ..trials import outcome, standing
from ..turns import Turn, conversation, input_turns, played_turns, tool_call
from .readable import indented

_SHORT_ANSWER = 60
_FEW_TURNS = 8

Fact = tuple[str, str, str, str]
"""A label, a text, and the classes of its box and of the text."""


class TrialView(NamedTuple):
    """The values of one trial. transcripts.html unpacks them in this order, which is faster than attributes."""

    case: str
    tone: str
    word: str
    about: str
    facts: list[Fact]
    metrics: list[tuple[str, str, str, str]]
    whole_reason: str
    chat: list[Turn]
    sent: list[Turn]
    files: list[tuple[str, str]]
    judged: list[Turn]
    judge: str
    usage: str


def trial_view(transcript: Transcript, case: Case, about: str, share: Callable[[list[Turn]], list[Turn]]) -> TrialView:
    """`share` replaces the long texts that trials have in common with links."""
    trial, answer = transcript.trial, transcript.answer
    chat, sent = _turns(transcript, case)
    output = indented(answer.output)
    style = "answer" if output is answer.output else "answer json"
    # A long answer is printed once, as the last turn, unless many turns would push it out of sight.
    in_chat = len(output) > _SHORT_ANSWER and len(chat) <= _FEW_TURNS and not answer.conversation
    if in_chat:
        is_last = chat[-1].kind == "reply" and chat[-1].text.strip() == output.strip()
        chat[len(chat) - is_last :] = [Turn("reply", "Assistant, the answer" if is_last else "Answer", output, style)]
    by_metric = bool(trial.metrics and transcript.reasons)  # Then the whole reason mostly repeats theirs.
    width = "wide" if len(output) > _SHORT_ANSWER else ""
    facts: list[Fact] = [] if in_chat else [("Answer", output, width, style)]
    if trial.extracted and trial.extracted != answer.output.strip():
        facts.append(_fact("Graded part", trial.extracted))
    if case.expected is not None:
        facts.append(_fact("Expected", as_text(case.expected)))
    notes = {
        "Error": trial.error or answer.error,
        "Grader's reason": "" if by_metric else transcript.reason,
        "Why the case is hard": case.why_hard,
    }
    facts += [(label, text, "wide", "") for label, text in notes.items() if text]
    return TrialView(
        case.id,
        *outcome(trial),
        about,
        facts,
        [(name, *standing(value), transcript.reasons.get(name, "")) for name, value in trial.metrics.items()],
        transcript.reason if by_metric else "",
        share(chat),
        share(sent),
        list(answer.files.items()),
        share(conversation(transcript.judge_calls)) if transcript.judge_calls else [],
        usage(transcript.judge_calls) if transcript.judge_calls else "",
        usage(transcript.calls) if transcript.calls else duration(trial.seconds),
    )


def _fact(label: str, text: str) -> Fact:
    shown = indented(text)
    return label, shown, "wide" if len(text) > _SHORT_ANSWER else "", "" if shown is text else "json"


def _turns(transcript: Transcript, case: Case) -> tuple[list[Turn], list[Turn]]:
    """The conversation to show and, where a simulated user played it, the app's own calls behind it."""
    answer, seen = transcript.answer, conversation(transcript.calls)
    if answer.conversation:
        return played_turns(case.input, answer.conversation, seen), seen
    if not any(turn.kind == "tool" for turn in seen):
        seen += map(tool_call, answer.tool_calls)
    asked, said = input_turns(case.input), {turn.text for turn in seen}
    if all(turn.text in said for turn in asked):
        return seen, []
    return [*asked, *([Turn("break", "What the app sent to its model", "")] if transcript.calls else []), *seen], []


def usage(calls: Sequence[Call]) -> str:
    """One line on what some calls took."""
    fresh = read = written = output = 0
    cost: float | None = 0
    seconds = 0.0
    for call in calls:
        fresh += call.usage.input_tokens
        read += call.usage.cache_read_tokens
        written += call.usage.cache_write_tokens
        output += call.usage.output_tokens
        seconds += call.seconds
        cost = None if cost is None or call.cost_usd is None else cost + call.cost_usd
    last = calls[-1]
    cached = f" ({read:,} read from the cache, {written:,} written to it)" if read or written else ""
    return (
        f"{last.response.get('model') or last.request.get('model')} · {plural(len(calls), 'call')} · "
        f"{fresh + read + written:,} tokens in{cached}, {output:,} out · "
        f"{'unknown cost' if cost is None else dollars(cost)} · {duration(seconds)} · "
        f"{last.response.get('stop_reason') or 'no reply'}"
    )
