"""Points the addresses in a program's `.env` file at the proxy, for code that lets that file win over its variables.

Each address gets a route of its own, so a call goes where it would have gone, whichever of the two the code reads.
"""

import os
import re
from collections.abc import Mapping
from io import StringIO

from evalclimb.apps.isolation.proxy.endpoints import ADDRESSES, PLAIN_ADDRESS, Endpoint, addresses_of, split_address
from evalclimb.apps.isolation.proxy.project import Project
from evalclimb.core.fingerprint import fingerprint
from evalclimb.providers import SWAPPED_KEYS

_CLAUDE = "ANTHROPIC_BASE_URL"


def redirect_dotenv(project: Project, text: str, env: Mapping[str, str], base: str) -> tuple[dict[str, Endpoint], str]:
    """The endpoints by their names in the proxy's address, and the text that the program gets in the file's place."""
    endpoints: dict[str, Endpoint] = {}
    if not ADDRESSES.search(text):
        return endpoints, text
    from dotenv import dotenv_values

    # An address that only a patch has written must get no key.
    given = dotenv_values(stream=StringIO(text)).items()
    values = {name: value for name, value in given if value and value in project.dotenv.get(name, ())}
    whole = {**env, **values}
    for provider, addresses in (addresses_of(project, whole) | {"other": {_CLAUDE: ""}}).items():
        for name in () if provider in project.direct else addresses.keys() & values.keys():
            if name == _CLAUDE and _is_our_own(values[name]):
                text = _with_value(text, name, base)
            elif PLAIN_ADDRESS.fullmatch(values[name]):
                origin, path = split_address(values[name])
                key = env.get(SWAPPED_KEYS[provider][0], "").strip() if provider in SWAPPED_KEYS else ""
                endpoints[route := f"dotenv-{fingerprint(name, origin)}"] = Endpoint(provider, origin, key, whole)
                text = _with_value(text, name, f"{base}/{route}{path}")
    return endpoints, text


def _is_our_own(address: str) -> bool:
    """Whether evalclimb's own calls to Claude go to this address, and have a key."""
    ours = os.environ.get(_CLAUDE) or "https://api.anthropic.com"
    same = address.rstrip("/").removesuffix("/v1") == ours.rstrip("/").removesuffix("/v1")
    return same and any(map(os.environ.get, ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")))


def _with_value(text: str, name: str, value: str) -> str:
    line = rf"(?m)^(\ufeff?[ \t]*(?:export[ \t]+)?{name}[ \t]*=)[^\r\n]*"
    return re.sub(line, lambda found: found[1] + value, text)
