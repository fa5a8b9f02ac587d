"""Signs a program's call to Bedrock again, since its own signature is for the proxy's address."""

import re
from collections.abc import Mapping
from functools import lru_cache
from importlib import import_module
from typing import Any

from evalclimb.core.errors import BadInput

_ACCESS_KEY = re.compile(r"Credential=([^/]+)/")
_OF_THE_SIGNATURE = ("authorization", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256")
_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE")


def is_signed(headers: Mapping[str, str]) -> bool:
    return headers.get("authorization", "").startswith("AWS4-")


def signed(
    method: str, url: str, headers: Mapping[str, str], body: bytes, region: str, env: Mapping[str, str]
) -> dict[str, str]:
    """The headers with a signature for this address. It may block, to fetch or renew credentials."""
    used, unsigned = _ACCESS_KEY.search(headers["authorization"]), dict(headers)
    for name in _OF_THE_SIGNATURE:
        unsigned.pop(name, None)
    try:
        credentials = _credentials(used[1] if used else "", *map(env.get, _VARIABLES)).get_frozen_credentials()
        request = import_module("botocore.awsrequest").AWSRequest(method, url, unsigned, body)
        import_module("botocore.auth").SigV4Auth(credentials, "bedrock", region).add_auth(request)
    except Exception as error:  # botocore's errors have no common base.
        raise BadInput(
            f"The app's call to Bedrock cannot be signed for it ({error}). Give evalclimb the app's AWS credentials, "
            "as with AWS_PROFILE, or leave these calls unmetered with `app.direct: [bedrock]`."
        ) from None
    return dict(request.headers.items())


@lru_cache(maxsize=64)
def _credentials(used: str, key: str | None, secret: str | None, token: str | None, profile: str | None) -> Any:
    """The credentials of the access key that the program `used`. For a temporary key, those of its usual profile."""
    if key and secret and used == key:
        return import_module("botocore.credentials").Credentials(key, secret, token)
    session = import_module("botocore.session").Session
    profiles: dict[str, dict[str, str]] = session().full_config["profiles"]
    named = next((name for name, settings in profiles.items() if settings.get("aws_access_key_id") == used), None)
    found = session(profile=named or (None if key else profile)).get_credentials()
    if not found or (used.startswith("AKIA") and found.access_key != used):
        raise LookupError("its access key is not in the environment or in a profile")
    return found
