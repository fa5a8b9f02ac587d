"""Where a server listens, and the private file through which `evalclimb serve` tells other commands."""

import json
import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

USUAL_PORT = 4200


@dataclass(frozen=True)
class Address:
    """A server of ours, on loopback. The secret has the `user:password` form that Prefect's login takes."""

    port: int
    secret: str = field(repr=False)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def api_url(self) -> str:
        return f"{self.url}/api"

    def variables(self) -> dict[str, str]:
        """What a Prefect client needs in its environment."""
        return {
            "PREFECT_API_URL": self.api_url,
            "PREFECT_API_AUTH_STRING": self.secret,
            "PREFECT_CLIENT_MAX_RETRIES": "3",  # on loopback, a server that is gone stays gone
            "PREFECT_CLIENT_CSRF_SUPPORT_ENABLED": "false",
            "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": "false",
            **proxy_bypass(),
        }


def new_secret() -> str:
    return f"evalclimb:{secrets.token_urlsafe(24)}"


def proxy_bypass() -> dict[str, str]:
    """A company proxy can neither reach a server of ours nor be shown its secret."""
    hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    return {"no_proxy": f"{hosts},127.0.0.1" if hosts else "127.0.0.1"}


def private_folder(home: Path) -> Path:
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = home / "evalclimb"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def write_private(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.touch(mode=0o600)
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def write_live_note(path: Path, note: dict[str, Any]) -> None:
    """Write a private note that holds for as long as this process lives."""
    write_private(path, json.dumps({**note, "pid": os.getpid(), "started": psutil.Process().create_time()}))


def live_note(path: Path) -> dict[str, Any] | None:
    """The note, if its process lives. A killed one leaves its file, and its port may be anyone's by now."""
    try:
        note = json.loads(path.read_bytes())
        owner = psutil.Process(note["pid"])
        alive = abs(owner.create_time() - note["started"]) < 2 and owner.status() != psutil.STATUS_ZOMBIE
    except (OSError, ValueError, psutil.Error):
        return None
    return note if alive else None


def announce(home: Path, address: Address) -> Path:
    """Tell the user's other commands where this process serves. Returns the file to remove afterwards."""
    path = private_folder(home) / "serve.json"
    write_live_note(path, {"port": address.port, "secret": address.secret})
    return path


def announced(home: Path) -> Address | None:
    """The running `evalclimb serve`."""
    note = live_note(home / "evalclimb" / "serve.json")
    return Address(note["port"], note["secret"]) if note else None
