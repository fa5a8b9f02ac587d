import pytest

from support.capture.endpoints import Endpoints


@pytest.fixture
def endpoints(monkeypatch):
    """Every provider on one loopback server, set for this process and its children."""
    monkeypatch.setattr("evalclimb.providers.throttle.FIRST_BACKOFF", 0.002)
    with Endpoints() as server:
        for name, value in (server.variables | {"ANTHROPIC_BASE_URL": server.url}).items():
            monkeypatch.setenv(name, value)
        yield server
