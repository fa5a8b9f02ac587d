"""Claude on Google Cloud's Vertex AI."""

import re
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from evalclimb.core.errors import BadInput
from evalclimb.core.records import Json, Usage
from evalclimb.core.settings.app import ApiSettings
from evalclimb.providers.claude.failures import Advice
from evalclimb.providers.clouds.cloud import Cloud, asks_for_first_version, with_explicit_breakpoint
from evalclimb.providers.services.service import first_set

_REGION, _PROJECT = "CLOUD_ML_REGION", "ANTHROPIC_VERTEX_PROJECT_ID"
_REGIONAL = 1.1
"""What any endpoint but the global one charges, as a multiple of the list price."""
_SAME_EVERYWHERE = re.compile(r"(?!claude-)|claude-(3|(opus|sonnet)-4(-1)?(@|$))")
"""The premium began with the 4.5 models."""


class Vertex(Cloud):
    extra, packages, seller = "vertex", ("google.auth", "requests"), "google"
    secrets = ("CLOUDSDK_AUTH_ACCESS_TOKEN",)
    endpoint_variables = ("ANTHROPIC_VERTEX_BASE_URL", _REGION, _PROJECT, "ANTHROPIC_CUSTOM_HEADERS")
    lacks = (*("inference_geo", "container", "mcp_servers"), *("web_fetch", "code_execution", "advisor", "mcp_"))
    advice = Advice(
        key="Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS.",
        address=f"{_REGION} and {_PROJECT}",
    )

    def connect(self, model: str) -> Any:
        from anthropic.lib.vertex import AsyncAnthropicVertex

        token = first_set(*self.secrets)
        credentials, own_project = (None, None) if token else self._signed_in()
        if not (project := first_set(_PROJECT, "GOOGLE_CLOUD_PROJECT") or own_project):
            raise BadInput(f"`vertex:` models need a project. Set {_PROJECT}.")
        return AsyncAnthropicVertex(project_id=project, access_token=token, credentials=credentials, **self.options())

    def _signed_in(self) -> tuple[Any, str | None]:
        """Google's default credentials and their project. They get a token here, or the first calls would each ask."""
        auth, transport = import_module("google.auth"), import_module("google.auth.transport.requests")
        try:
            credentials, project = auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])
            credentials.refresh(transport.Request())
        except auth.exceptions.GoogleAuthError as error:
            raise self.no_credentials(error) from None
        return credentials, project

    def written(self, client: Any, request: Json, headers: Mapping[str, str]) -> Json:
        version = {"anthropic_version": "vertex-2023-10-16"} if asks_for_first_version(headers) else {}
        return version | with_explicit_breakpoint(request)

    @classmethod
    def missing_setting(cls) -> str | None:
        return None if first_set(_REGION) else _REGION

    @classmethod
    def cost(cls, model: str, usage: Usage, hourly: int, fast: bool, batch: bool) -> float | None:
        usd = super().cost(model, usage, hourly, fast, batch)
        regional = first_set(_REGION) not in (None, "global") and not _SAME_EVERYWHERE.match(model)
        return usd and usd * (_REGIONAL if regional else 1)

    @classmethod
    def rejection(cls, api: ApiSettings) -> str | None:
        if api.model and not api.model.startswith("claude-"):
            return (
                f"`vertex:` serves Claude, whose ids start with `claude-`. For {api.model}, use `openai:` with "
                "Google's OpenAI-compatible address in OPENAI_BASE_URL."
            )
        return super().rejection(api)
