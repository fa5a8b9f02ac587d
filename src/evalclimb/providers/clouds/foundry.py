"""Claude on Microsoft Foundry. A model's id is the name of its deployment."""

import asyncio
from functools import partial
from typing import Any

from evalclimb.providers.claude.failures import Advice
from evalclimb.providers.clouds.cloud import Cloud
from evalclimb.providers.services.service import first_set

_KEY, _TOKEN = "ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_FOUNDRY_AUTH_TOKEN"
_RESOURCE, _ADDRESS = "ANTHROPIC_FOUNDRY_RESOURCE", "ANTHROPIC_FOUNDRY_BASE_URL"


class Foundry(Cloud):
    extra, packages, seller = "foundry", ("azure.identity",), "azure"
    secrets = (_KEY, _TOKEN, "AZURE_CLIENT_SECRET")
    endpoint_variables = (_RESOURCE, _ADDRESS, "ANTHROPIC_CUSTOM_HEADERS")
    lacks = ("inference_geo", "speed", "advisor")
    advice = Advice(key=f"Set {_KEY}, or sign in to Azure, as with `az login`.", address=_RESOURCE)

    def connect(self, model: str) -> Any:
        import anthropic

        address = first_set(_ADDRESS) or f"https://{first_set(_RESOURCE)}.services.ai.azure.com/anthropic/"
        options: dict[str, Any] = self.options() | {"base_url": address}
        if key := first_set(_KEY):
            return anthropic.AsyncAnthropicFoundry(api_key=key, **options)
        token = first_set(_TOKEN)
        # With a key of None, the SDK would look for the Claude API's credentials.
        signed = (lambda: token) if token else self._signed_in()
        return anthropic.AsyncAnthropicFoundry(api_key="", azure_ad_token_provider=signed, **options)

    def _signed_in(self) -> Any:
        """A function that gives a current token of Azure's default credentials."""
        from azure.core.exceptions import AzureError
        from azure.identity import DefaultAzureCredential, get_bearer_token_provider

        try:
            (token := get_bearer_token_provider(DefaultAzureCredential(), "https://ai.azure.com/.default"))()
        except (AzureError, ValueError) as error:
            raise self.no_credentials(error) from None
        return partial(asyncio.to_thread, token)

    @classmethod
    def missing_setting(cls) -> str | None:
        return None if first_set(_RESOURCE, _ADDRESS) else _RESOURCE
