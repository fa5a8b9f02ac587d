"""What the model calls of the user's own code mean for its trials."""

from dataclasses import replace

from evalclimb.apps.answers import answer_of, tool_calls_of
from evalclimb.apps.isolation.proxy.session import ProxySession
from evalclimb.core.records import Answer, Call

_LABEL_TOKENS = 5


def with_calls(answer: Answer, session: ProxySession, since: int = 0) -> Answer:
    """The answer with the tool calls that were made for it, and with the status that its model calls give it.

    Those are the session's calls from number `since` on.
    """
    calls = session.calls[since:]
    tool_calls = answer.tool_calls or tuple(one for call in calls for one in tool_calls_of(call))
    call = calls[-1] if calls else None
    if session.outages:  # Even if the app caught the error: its fallback answer says nothing about the variant.
        answer = Answer(answer.output, "error", str(next(iter(session.outages.values()))), "provider")
    elif call and not _wanted_a_label(call) and (answer.status == "ok" or call.status != "ok"):
        last = answer_of(call, answer.output)
        answer = (
            answer
            if last.status == "refused" and answer.fault
            else replace(last, files=answer.files, is_json=answer.is_json)
        )
    return replace(answer, tool_calls=tool_calls) if tool_calls else answer


def _wanted_a_label(call: Call) -> bool:
    """Whether the cut-off was meant: on OpenAI's API, a classifier often asks for one token and reads just that."""
    on_openai = str(call.request.get("model")).startswith("openai:")
    return on_openai and call.status == "truncated" and 0 < call.request.get("max_tokens", 0) <= _LABEL_TOKENS
