"""Reads the error bodies of OpenAI and its imitators, of AWS, of Google and of Azure as the Messages API's."""

import re
from collections.abc import Mapping
from typing import Any, cast

from evalclimb.core.errors import BadInput, CallFailed, Outage
from evalclimb.core.records import Json
from evalclimb.core.text import as_text, clean, shorten
from evalclimb.providers.claude.failures import Advice, Failure, explain

_BY_NAME = {
    "throttlingexception": 429,
    "servicequotaexceededexception": 429,
    "rate_limit_exceeded": 429,
    "modelerrorexception": 500,
    "validationexception": 400,
    "context_length_exceeded": 400,
    "expiredtokenexception": 401,
    "unrecognizedclientexception": 401,
    "invalidsignatureexception": 401,
    "invalid_api_key": 401,
    "model_not_found": 404,
}
"""What an error of this type or code means, whichever status it comes with. Inside a stream it has none."""
_LACKS = re.compile(
    r"requires? --|does not support (tools|function|images?|vision)|no endpoints found that support"
    r"|(image|audio) input is not supported|is not a multimodal model|function tools .*not supported",
    re.IGNORECASE,
)
"""The server or the model has no such feature, which says nothing about the app."""
_NO_MODEL = re.compile(r"with on-demand throughput isn|has reached the end of its life|is not servable in region")
_NO_ACCESS = re.compile(r"use case details|Organization Policy|Operation not allowed")


def service_failure(
    status: int, body: object, host: str, model: str | None, headers: Mapping[str, str], advice: Advice
) -> Failure:
    """What a service's error means. `body` is its JSON or text, without secrets. In a stream, `status` is 200."""
    error = _error_in(body, headers)
    message, names = error["message"], [str(error.get(key)).lower() for key in ("code", "type")]
    said = f"{host} answered {error.get('type', 'an error') if status == 200 else status}: {shorten(message, 600)}"
    if _LACKS.search(message):
        return CallFailed(said, "provider", 400)
    if _NO_ACCESS.search(message):
        return Outage(f"The provider refuses this account ({said}). Put that right, then run this again.")
    if status == 403 and model and "accessdeniedexception" in names:
        return BadInput(f"These credentials may not use {model} ({said}). Check their permissions.", model=model)
    if "rate_limit_exceeded" in names:  # Its text may suggest adding a payment method, though waiting is enough.
        error["message"] = ""
    if _NO_MODEL.search(message):
        status = 404
    elif status == 200 and isinstance(code := error.get("code"), int) and 400 <= code < 500:
        status = code
    else:
        status = next((_BY_NAME[name] for name in names if name in _BY_NAME), status)
    return explain(status, error, said, model, headers, advice)


def _error_in(body: Any, headers: Mapping[str, str]) -> Json:
    """The error with a `message`, and a `type` and a `code` where it has them."""
    if isinstance(body, list) and body:  # Google's streaming routes answer with a list of one.
        body = cast("list[Any]", body)[0]
    if isinstance(body, dict):
        body = cast("Json", body).get("error") or cast("Json", body)
    error: Json = cast("Json", body) if isinstance(body, dict) else {"message": cast("Any", body)}
    message = clean(as_text(error.get("message") or error.get("Message") or error.get("detail") or ""))
    kind = error.get("type") or headers.get("x-amzn-errortype", "").partition(":")[0]
    stated = {name: value for name, value in (error | {"type": kind}).items() if value}
    return stated | {"message": message.removeprefix("The model returned the following errors: ")}
