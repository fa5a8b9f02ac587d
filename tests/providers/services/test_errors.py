"""Whose fault each service's errors are, and which of them call for another way to write the request."""

import pytest

from evalclimb.core.errors import CallFailed
from evalclimb.providers.openai.provider import OpenAI
from evalclimb.providers.services.adapting import LENIENT_TOOLS, SCHEMA_IN_PROMPT
from evalclimb.providers.services.errors import service_failure


def said(message, type="invalid_request_error", code=None):
    return {"error": {"message": message, "type": type, "code": code}}


@pytest.mark.parametrize(
    ("status", "body", "aws_type", "meaning"),
    [
        (429, said("You exceeded your current quota.", "insufficient_quota"), "", "Outage"),
        (429, said("Limit reached. Add a payment method.", "tokens", "rate_limit_exceeded"), "", "TryAgain"),
        (413, said("Request too large for tokens per minute.", "tokens", "rate_limit_exceeded"), "", "TryAgain"),
        (400, said("The maximum context length is 8192.", code="context_length_exceeded"), "", "app"),
        (400, said("The response was filtered.", None, "content_filter"), "", "provider"),
        (400, {"object": "error", "message": "Too long.", "type": "BadRequestError", "code": 400}, "", "app"),
        (400, said('"auto" tool choice requires --enable-auto-tool-choice'), "", "provider"),
        (500, said("tools param requires --jinja flag", "server_error"), "", "provider"),
        (503, said("Loading model", "unavailable_error"), "", "TryAgain"),
        (404, said('model "x" not found, try pulling it first', "api_error"), "", "Unfinished"),
        (200, {"error": {"message": "Out of credit.", "code": 402}}, "", "Outage"),
        (200, said("The stream broke.", "modelStreamErrorException"), "", "TryAgain"),
        (400, {"message": "Input is too long for requested model."}, "ValidationException", "app"),
        (400, {"message": "The provided model identifier is invalid."}, "ValidationException", "Unfinished"),
        (400, {"message": "ID x with on-demand throughput isn’t supported."}, "ValidationException", "Unfinished"),
        (400, {"message": "Operation not allowed"}, "ValidationException", "Outage"),
        (400, {"message": "Too many."}, "ServiceQuotaExceededException", "TryAgain"),
        (424, {"message": "It broke."}, "ModelErrorException", "TryAgain"),
        (403, {"Message": "The security token is expired."}, "ExpiredTokenException", "BadInput"),
        (404, {"message": "Model use case details have not been submitted."}, "ResourceNotFoundException", "Outage"),
        (400, [{"error": {"code": 400, "message": "Organization Policy constraint violated."}}], "", "Outage"),
        (429, [{"error": {"code": 429, "message": "Quota exceeded.", "status": "RESOURCE_EXHAUSTED"}}], "", "TryAgain"),
        (502, "<html>Bad gateway</html>", "", "TryAgain"),
    ],
)
def test_what_an_error_means(status, body, aws_type, meaning):
    failure = service_failure(status, body, "host", "m", {"x-amzn-errortype": aws_type}, OpenAI.advice)
    assert (failure.fault if isinstance(failure, CallFailed) else type(failure).__name__) == meaning


@pytest.mark.parametrize(
    ("refusal", "called_for"),
    [
        ("output_config.format: Extra inputs are not permitted", [SCHEMA_IN_PROMPT]),
        ("This response_format type is unavailable now", [SCHEMA_IN_PROMPT]),
        ("'response_format' of type 'json_schema' is not supported with this model.", [SCHEMA_IN_PROMPT]),
        ("tools.0.custom.strict: Extra inputs are not permitted", [LENIENT_TOOLS]),
        ("attempting to use a disallowed feature structured_outputs", [SCHEMA_IN_PROMPT, LENIENT_TOOLS]),
        ("Invalid schema for response_format 'reply': 'not' is not permitted.", []),
        ("output_config.format.schema: 'minimum' is not supported", []),
        ("prompt is too long", []),
    ],
)
def test_only_a_missing_feature_is_worked_around(refusal, called_for):
    assert [one for one in (SCHEMA_IN_PROMPT, LENIENT_TOOLS) if one.refusal.search(refusal)] == called_for
