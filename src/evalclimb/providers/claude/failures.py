"""What an error from the Messages API means: try again, blame the request, or stop the run."""

import re
from collections.abc import Mapping
from typing import NamedTuple, cast

from evalclimb.core.errors import BadInput, CallFailed, Outage, Problem, TryAgain, Unfinished
from evalclimb.core.json_values import pick
from evalclimb.core.records import Json

Failure = TryAgain | CallFailed | Problem


class Advice(NamedTuple):
    """How an error's message tells the user to put a provider's settings right."""

    key: str
    """A sentence on its credentials."""
    address: str
    """The variables that say where its requests go."""


_CLAUDE = Advice("Set ANTHROPIC_API_KEY to a valid key.", "ANTHROPIC_BASE_URL")
STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}
"""The HTTP status of each type of error. Inside a stream or a batch, an error has only its type."""

_ABOUT_A_FIELD = re.compile(r"`?(messages|system|tools|tool_choice|thinking|output_config|metadata|max_tokens)\b")
_NO_MONEY = re.compile(
    r"credit balance|(insufficient|out of|purchase|enough) (credit|fund|balance|quota)|spend(ing)? limit"
    r"|reached your specified|budget (has been |was )?exceeded|exceeded ?budget|exceeded your current quota"
    r"|billing (error|details|required|unavailable|issue)|plans (&|and) billing|payment (required|method)"
)
_NO_ACCESS = re.compile(
    r"\b(organi[sz]ation|workspace|subscription|cmek|countr(y|ies)|regions?|territor(y|ies)|location is not)\b"
    r"|\b(your|this|the) account\b|\baccount (is|has|was)\b|\bapi[ -]?key\b|\bcredentials?\b|security token"
    r"|usage limits?|terms of service|request not allowed|inference geo required|claude code (key|version)"
    r"|sandbox egress|storage not ready"
)
_STORED_THING = re.compile(r"\b(file|container|skill)\b")
_NO_MODEL = re.compile(r"(invalid|unknown|unsupported) model|model (identifier is invalid|not found)|not a valid model")


def error_of(body: object) -> Json:
    """The `error` object of an error's body, or an empty one when the body is not the API's."""
    error = pick(body, "error")
    return cast("Json", error) if isinstance(error, dict) else {}


def explain(
    status: int, error: Json, said: str, model: str | None, headers: Mapping[str, str], advice: Advice = _CLAUDE
) -> Failure:
    """The exception for an error. The request is blamed only if it is invalid or too large in itself.

    `said` quotes the reply for the user. The `status` is 200 for an error inside a stream or a batch. `model` is None
    for an app's request about something else, such as a file, which may well be missing or forbidden.
    """
    inside, message = status == 200, str(error.get("message", ""))
    status = STATUSES.get(str(error.get("type")), 500) if inside else status
    code = pick(error, "details.error_code") if isinstance(error.get("details"), dict) else error.get("code")
    # A message about a field may quote the request, and so may hold any word.
    words = f"{error.get('type')} {code} {'' if _ABOUT_A_FIELD.match(message) else message}".lower().replace("_", " ")
    if status == 402 or _NO_MONEY.search(words):
        return Outage(f"The account cannot spend more ({said}). Add credit or raise its limit, then run this again.")
    if status in (408, 409, 429, 499) or status >= 500:
        crowded = status in (429, 529) or error.get("type") == "overloaded_error"
        return TryAgain(said, billed=inside, crowded=crowded, wait=_retry_after(headers))
    if status == 401 and "organization" not in str(code):
        return BadInput(f"The API key was refused ({said}). {advice.key}")
    missing = status == 404 and (model is None or ("type" in error and _STORED_THING.search(words)))
    if missing or (model is None and not _NO_ACCESS.search(words)):
        return CallFailed(said, "app", status)
    if status == 404 or _NO_MODEL.search(words):
        return Unfinished(f"The model {model} was not found ({said}). Check its id, and {advice.address}.", model=model)
    if status == 403 and not code and (str(model) in message or "specified resource" in message):
        fix = "Check the key's permissions, or the model."
        return BadInput(f"This key may not use {model} ({said}). {fix}", model=model)
    if status == 413 or (status in (400, 422) and not _NO_ACCESS.search(words)):
        return CallFailed(said, "app" if status == 413 or "type" in error else "provider", status)
    return Outage(
        f"The provider refuses this account or connection ({said}). Put that right, or check {advice.address}, "
        "then run this again; finished trials are kept."
    )


def _retry_after(headers: Mapping[str, str]) -> float | None:
    try:
        return float(headers["retry-after-ms"]) / 1000 if "retry-after-ms" in headers else float(headers["retry-after"])
    except (KeyError, ValueError):
        return None
