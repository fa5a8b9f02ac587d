"""The web app that gives out reports, behind the password of the Prefect UI.

The UI keeps its password where any page of its origin can read it, so reports have a port of their own. Links go to the
UI's port all the same. A page of ours there trades that password for a cookie that opens only reports, and moves on.
"""

import hmac
import secrets
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route, Router

from .links import PREFIX, ReportFolder, listed_folder
from .private import UI_LOGIN_KEY

_SIGN_IN = "sign-in"
_COOKIE = "evalclimb-reports"
_TYPES = {".html": "text/html", ".js": "text/javascript"}
"""Any other file is plain text."""
_HEADERS = {
    "Cache-Control": "private, no-cache",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_NOTHING = "default-src 'none'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'; style-src 'unsafe-inline'"
_REPORT_HEADERS = {
    # Each report's own policy is stricter. This one holds for any file that finds its way into the folder.
    "Content-Security-Policy": (
        f"{_NOTHING}; script-src 'self' 'unsafe-inline'; worker-src 'none'; img-src data: blob:; media-src data: blob:"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
}
_MISSING = "There is no such report. Its run may not have finished, or `keep_transcripts_days` may have removed it."


def report_site(home: Path, secret: str, files_port: Callable[[], int | None] | None = None) -> Router:
    """With `files_port` this is the part on the UI's origin, which only signs in and never gives out a file."""

    def answer(request: Request) -> Response:
        name, path = request.path_params["folder"], request.path_params["path"]
        if not (folder := listed_folder(home, name)):
            return PlainTextResponse(_MISSING, 404)
        if not _is_our_host(request, folder):
            return PlainTextResponse("This host is not served. Behind a proxy, set `reports_url` in eval.yaml.", 421)
        ticket = hmac.new(secret.encode(), name.encode(), "sha256").hexdigest()
        knows = _same(request.headers.get("authorization", ""), f"Basic {b64encode(secret.encode()).decode()}")
        if path == _SIGN_IN:
            return _admit(request, ticket, files_port) if knows else PlainTextResponse("Wrong password.", 401)
        if files_port or not (knows or _same(request.cookies.get(_COOKIE, ""), ticket)):
            return _sign_in_page(path, UI_LOGIN_KEY if files_port else "")
        if not (file := _report_file(folder.path, path)):
            return PlainTextResponse(_MISSING, 404)
        return FileResponse(file, media_type=_TYPES.get(file.suffix, "text/plain"), headers=_REPORT_HEADERS)

    def guarded(request: Request) -> Response:
        response = answer(request)
        response.headers.update(_HEADERS)
        return response

    return Router([Route(PREFIX + "/{folder}/{path:path}", guarded, methods=["GET"])], redirect_slashes=False)


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(), wanted.encode())


def _is_our_host(request: Request, folder: ReportFolder) -> bool:
    """Another site can point its own name at 127.0.0.1, and a browser then takes our pages for that site's."""
    with suppress(ValueError):
        ours = ["127.0.0.1", "localhost", *filter(None, [urlsplit(folder.published_at or "").hostname])]
        return urlsplit(f"//{request.headers.get('host', '')}").hostname in ours
    return False


def _admit(request: Request, ticket: str, files_port: Callable[[], int | None] | None) -> Response:
    port = files_port() if files_port else None
    response = JSONResponse({"port": port}, 503 if files_port and not port else 200)
    # With no path, the cookie is for the folder of this request as the browser sees it, also behind a proxy.
    response.set_cookie(_COOKIE, ticket, path=None, httponly=True, secure=request.scope["scheme"] == "https")
    return response


def _sign_in_page(path: str, login_key: str) -> Response:
    nonce, page = secrets.token_urlsafe(16), Template(Path(__file__).with_name("sign_in.html").read_text("utf-8"))
    text = page.substitute(nonce=nonce, sign_in="../" * path.count("/") + _SIGN_IN, login_key=login_key)
    policy = f"{_NOTHING}; script-src 'nonce-{nonce}'; connect-src 'self'; img-src data:"
    return HTMLResponse(text, 401, {"Content-Security-Policy": policy})


def _report_file(folder: Path, path: str) -> Path | None:
    """The file, unless the way to it has a symbolic link, `..` or a hidden name, which drafts have."""
    *folders, name = path.split("/")
    parts = [*folders, name or "index.html"]
    if any(not part or part.startswith(".") for part in parts):
        return None
    with suppress(OSError, ValueError, RuntimeError):
        file = folder.parent.resolve().joinpath(folder.name, *parts)
        if file.resolve() == file and file.is_file():
            return file
    return None
