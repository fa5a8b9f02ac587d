"""What the address of a service says about it."""

from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit


def is_private(address: str) -> bool:
    """Whether a URL leads to this machine or its own network, going by its text alone."""
    try:
        host = urlsplit(address).hostname or ""
    except ValueError:
        return False
    try:
        return not ip_address(host).is_global
    except ValueError:
        return bool(host) and ("." not in host or host.endswith((".local", ".localhost", ".docker.internal")))


@lru_cache(maxsize=64)
def proxy_for(origin: str) -> str | None:
    """The user's own HTTP proxy for this origin. aiohttp would look it up, and read `.netrc`, for every request."""
    from urllib.request import getproxies, proxy_bypass

    scheme, host, *_ = urlsplit(origin)
    return None if proxy_bypass(host) else getproxies().get(scheme)
