"""A plain key reaches the Claude API as it would through the anthropic SDK, which is then not imported."""

import subprocess
import sys

import httpx2
import pytest

from evalclimb.providers.claude.access import find_access, from_sdk


def essentials(access):
    named = {name: value for name, value in access.headers.items() if not name.startswith(("x-stainless-", "user-"))}
    return str(access.url).rstrip("/"), named, access.auth


@pytest.mark.parametrize("url", [None, "http://127.0.0.1:1/gateway/"])
@pytest.mark.parametrize(
    "variables",
    [
        {"ANTHROPIC_API_KEY": "key"},
        {"ANTHROPIC_API_KEY": "", "ANTHROPIC_AUTH_TOKEN": "token"},
        {"ANTHROPIC_API_KEY": "key", "ANTHROPIC_AUTH_TOKEN": "token", "ANTHROPIC_PROFILE": "other"},
        {"ANTHROPIC_API_KEY": "key", "ANTHROPIC_CUSTOM_HEADERS": "X-Team: evals"},
    ],
)
def test_the_address_and_headers_are_the_sdks(monkeypatch, variables, url):
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    for name, value in (variables | ({"ANTHROPIC_BASE_URL": url} if url else {})).items():
        monkeypatch.setenv(name, value)
    http = httpx2.AsyncClient(verify=False)  # It sends nothing.
    assert essentials(find_access(http)) == essentials(from_sdk(http))


def test_a_plain_key_does_not_import_the_sdk():
    code = "import sys, evalclimb.providers.claude.provider as p; p.Claude(); sys.exit('anthropic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
