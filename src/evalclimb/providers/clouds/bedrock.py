"""Claude on Amazon Bedrock, at its runtime endpoint or at its Messages endpoint, Mantle."""

import re
from collections.abc import Mapping
from typing import Any

from evalclimb.core.errors import BadInput
from evalclimb.core.records import Json
from evalclimb.core.settings.app import ApiSettings
from evalclimb.providers.claude.failures import Advice
from evalclimb.providers.clouds.cloud import Cloud, asks_for_first_version, with_explicit_breakpoint
from evalclimb.providers.services.service import first_set

_RUNTIME = ("ANTHROPIC_BEDROCK_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
_MANTLE = "ANTHROPIC_BEDROCK_MANTLE_BASE_URL"
_REGION = ("AWS_REGION", "AWS_DEFAULT_REGION")
_MANTLE_ID = re.compile(r"anthropic\.claude-(?!.*-v\d)(?!sonnet-4-6)")
"""Mantle's ids have no region before them and no version after. Sonnet 4.6 has such an id at the runtime endpoint."""
_OTHER_MAKER = re.compile(r"(?!arn:|.*anthropic\.)[a-z][\w-]*\.[a-z]")


class Bedrock(Cloud):
    extra, packages, seller = "bedrock", ("boto3",), "aws"
    secrets = ("AWS_BEARER_TOKEN_BEDROCK", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    endpoint_variables = (*_RUNTIME, _MANTLE, *_REGION, "AWS_PROFILE", "ANTHROPIC_CUSTOM_HEADERS")
    lacks = (*("inference_geo", "speed", "container", "mcp_servers"), *("web_", "code_execution", "advisor", "mcp_"))
    advice = Advice(
        key="Set AWS_BEARER_TOKEN_BEDROCK, or sign in to AWS, as with `aws sso login`.",
        address="AWS_REGION",
    )

    def connect(self, model: str) -> Any:
        import boto3
        from anthropic.lib.bedrock import AsyncAnthropicBedrock, AsyncAnthropicBedrockMantle
        from botocore.exceptions import BotoCoreError, ClientError

        key, runtime, mantle = first_set(self.secrets[0]), first_set(*_RUNTIME), first_set(_MANTLE)
        try:
            session: Any = boto3.Session()
            if not (region := first_set(*_REGION) or session.region_name):
                raise BadInput("`bedrock:` models need a region. Set AWS_REGION, such as us-east-1.")
            if not (key or ((found := session.get_credentials()) and found.get_frozen_credentials())):
                raise self.no_credentials("none were found")
        except (BotoCoreError, ClientError) as error:
            raise self.no_credentials(error) from None
        # Where the user has set the address of only one endpoint, no request goes around it.
        if _MANTLE_ID.match(model) if bool(runtime) == bool(mantle) else mantle:
            return AsyncAnthropicBedrockMantle(api_key=key, aws_region=region, **self.options())
        return AsyncAnthropicBedrock(api_key=key, aws_region=region, base_url=runtime, **self.options())

    def written(self, client: Any, request: Json, headers: Mapping[str, str]) -> Json:
        from anthropic.lib.bedrock import AsyncAnthropicBedrock

        request, known = with_explicit_breakpoint(request), self.capabilities(request["model"])
        # At the runtime endpoint, the models up to 4.6 refuse the version that the SDK sends.
        older = not known or known.sampling or asks_for_first_version(headers)
        if older and isinstance(client, AsyncAnthropicBedrock):
            return {"anthropic_version": "bedrock-2023-05-31"} | request
        return request

    @classmethod
    def is_garbled(cls, error: Exception) -> bool:
        from botocore.eventstream import ParserError

        return isinstance(error, ParserError)

    @classmethod
    def missing_setting(cls) -> str | None:
        """The region and the credentials may both come from AWS's own files, which `connect` reads."""
        return None

    @classmethod
    def rejection(cls, api: ApiSettings) -> str | None:
        if _OTHER_MAKER.match(model := api.model or ""):
            return (
                f"`bedrock:` serves Claude, and {model} is another maker's model. Write `openai:{model}`, with "
                "Bedrock's OpenAI-compatible address in OPENAI_BASE_URL."
            )
        if model.startswith("claude-") and not first_set(*_RUNTIME, _MANTLE):
            return f"Bedrock has other ids. Write `bedrock:anthropic.{model}`, or an inference profile's id."
        return super().rejection(api)
