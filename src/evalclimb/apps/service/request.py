"""Turns a case's input into an HTTP request. The input stays text: it adds no field, parameter, path or header."""

import os
import re
from collections.abc import Sequence
from string import Template as Variables
from typing import TYPE_CHECKING, Any, NamedTuple, cast
from urllib.parse import quote, urlencode, urlsplit

from evalclimb.apps.conversation.cases import refuse_scenario_placeholder
from evalclimb.apps.conversation.dialogue import program_input
from evalclimb.apps.templates import PLACEHOLDER, Template
from evalclimb.core.errors import BadInput
from evalclimb.core.json_values import structured, texts_in
from evalclimb.core.messages.scenarios import app_fields, scenario_of
from evalclimb.core.privacy import SHORTEST_KEY, SHORTEST_QUOTED_KEY, without_keys
from evalclimb.core.records import Case, Input, Json
from evalclimb.core.settings.service import CREDENTIAL, HttpSettings
from evalclimb.core.text import as_text, clean, to_json

if TYPE_CHECKING:
    from aiohttp import CookieJar

SESSION = "session"
_FORM = "application/x-www-form-urlencoded"
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_URL_SYNTAX = "%/:?#[]@!$&'()*+,;="
_SHORTEST_IN_ERROR = 4


class Request(NamedTuple):
    method: str
    url: str
    """Already encoded."""
    headers: dict[str, str]
    body: bytes | None
    cookies: "CookieJar | None" = None
    """Those of the conversation that it is a turn of."""


class RequestTemplate:
    """The `app.http` section with its variables filled in. Raises `BadInput` for one that makes no request."""

    def __init__(self, settings: HttpSettings) -> None:
        self._secrets: dict[str, bool] = {}
        """Each value that must not be repeated, and whether it is surely a credential."""
        self._headers = {name.lower(): self._header(name, value) for name, value in settings.headers.items()}
        # The even parts are the URL's own text, and the odd ones are names of placeholders.
        self._url = PLACEHOLDER.split(settings.url.strip())
        self._url[::2] = (quote(self._expand(part, "url"), _URL_SYNTAX) for part in self._url[::2])
        self.origin, self.address = self._addresses()
        """The scheme, host and port, which errors may show; and those with the path, which say what is measured."""
        self.case_in_url = len(self._url) > 1

        bodiless = settings.body is None and (settings.method == "GET" or self.case_in_url)
        self._method = settings.method or ("GET" if bodiless else "POST")
        self._body = None if bodiless else {"input": "{{input}}"} if settings.body is None else settings.body
        self._body = structured(self._body)  # JSON that was written as one text is still filled in field by field.
        self._names = {*self._url[1::2], *(name for text in texts_in(self._body) for name in PLACEHOLDER.findall(text))}
        if not self._names:
            raise BadInput("`app.http` would send every case the same request. Put {{input}} in its `body` or `url`.")
        self._check_body()
        self._session_headers = [name for name, value in settings.headers.items() if PLACEHOLDER.search(value)]
        in_text = any(SESSION in PLACEHOLDER.findall(x) and not PLACEHOLDER.fullmatch(x) for x in texts_in(self._body))
        is_form = self._headers.get("content-type", "").startswith(_FORM)
        self.no_session = "" if in_text or is_form or SESSION in self._url[1::2] else None
        """What stands for a session that the service has yet to name: null, unless it must be written as text."""
        if settings.session and SESSION not in self._names and not self._session_headers:
            raise BadInput("`app.http.session` is never sent back. Put {{session}} in the `body`, `url` or `headers`.")

    def check_cases(self, cases: Sequence[Case], played: Sequence[Case] = ()) -> None:
        """Refuse a case that would reach the service with a part missing. A simulated user plays the `played` ones."""
        if cases and self._session_headers:
            raise BadInput(_header_placeholder(self._session_headers[0]))
        if played:
            refuse_scenario_placeholder(self._names, "`app.http`")
            if self._names.isdisjoint(("input", "message", "messages")):
                raise BadInput("`app.http` would not send what the user says. Put {{message}} or {{messages}} in it.")
        opening = [{"role": "user", "content": ""}]
        inputs = [(x, x.input) for x in cases] + [(x, turn_input(app_fields(x.input), opening, "")) for x in played]
        for case, given in inputs:
            if gap := min(self._names - self._values(given).keys(), default=None):
                fix = " To have its scenario played, add `simulated_user: {}`." * (scenario_of(given) is not None)
                raise BadInput(
                    f"`app.http` has the placeholder {{{{{gap}}}}}, but the input of case `{case.id}` has no "
                    f"`{gap}`.{fix}"
                )
            if case.files or case.attachments:
                raise BadInput(
                    f"Case `{case.id}` has files, which an `http` app cannot be sent. Put their content in its input, "
                    "or call the service from a `python` app."
                )

    def request(self, given: Input) -> Request:
        values, headers = self._values(given), self._headers
        url = "".join(_in_url(values[part]) if number % 2 else part for number, part in enumerate(self._url))
        for name in map(str.lower, self._session_headers):
            rest = {other: value for other, value in headers.items() if other != name}
            headers = rest if values[SESSION] in (None, "") else rest | {name: Template(headers[name]).fill(values)}
        if self._body is None:
            return Request(self._method, url, headers, None)
        body, kind = _filled(self._body, values), self._headers.get("content-type", "")
        if kind.startswith(_FORM):
            text = urlencode({name: clean(as_text(value)) for name, value in body.items()})
        elif isinstance(body, str) and "json" not in kind:
            text, kind = clean(body), kind or "text/plain; charset=utf-8"
        else:
            text, kind = to_json(body), kind or "application/json"
        return Request(self._method, url, headers | {"content-type": kind}, text.encode())

    def masked(self, text: str, is_error: bool = False) -> str:
        """The service's text without the headers' values. In an answer, a short value may be there by right."""

        def shortest(is_credential: bool) -> int:
            return _SHORTEST_IN_ERROR if is_error else SHORTEST_QUOTED_KEY if is_credential else SHORTEST_KEY

        values = [value for value, is_credential in self._secrets.items() if len(value) >= shortest(is_credential)]
        forms = {form for value in values for form in (value, to_json(value)[1:-1], quote(value, ""))}
        return without_keys(text, sorted(forms, key=len, reverse=True))

    def _values(self, given: Input) -> Json:
        if isinstance(given, dict):
            return {"input": given, **given}
        return dict.fromkeys(["input", *(self._names if len(self._names) == 1 else ())], given)

    def _expand(self, text: str, setting: str) -> str:
        """The text with each `$VARIABLE` filled in. No message here may quote it."""
        template, values = Variables(text), dict[str, str]()
        if not template.is_valid():
            raise BadInput(f"`app.http.{setting}` has a `$` that starts no variable. Write `$$` for a dollar sign.")
        for name in template.get_identifiers():
            values[name] = os.environ.get(name, "").strip()
            if not values[name]:
                raise BadInput(f"`app.http.{setting}` uses ${name}, which is not set or is empty. Set it.")
            if (is_credential := bool(CREDENTIAL.search(f"{setting} {name}"))) or setting != "url":
                self._secrets[values[name]] = is_credential or self._secrets.get(values[name], False)
        return template.substitute(values)

    def _header(self, name: str, written: str) -> str:
        if not _HEADER_NAME.fullmatch(name):
            raise BadInput("A name under `app.http.headers` is no header's. Write each as `name: $VARIABLE`.")
        if set(PLACEHOLDER.findall(written)) - {SESSION}:
            raise BadInput(_header_placeholder(name))
        value = self._expand(written, f"headers.{name}").strip()
        if not value.isprintable():
            raise BadInput(f"`app.http.headers.{name}` holds a line break or a control character. Take it out.")
        if CREDENTIAL.search(name):
            self._secrets |= dict.fromkeys((value, value.rpartition(" ")[2]), True)  # Also without its `Bearer`.
        return value

    def _addresses(self) -> tuple[str, str]:
        try:
            start = urlsplit(self._url[0])
            is_web = start.scheme in ("http", "https") and start.hostname and start.port != 0
        except ValueError:
            start, is_web = urlsplit(""), False
        if len(self._url) > 1 and not (is_web and (start.path or "?" in self._url[0])):
            raise BadInput("A case may not choose the host in `app.http.url`. Put placeholders in its path or query.")
        if not is_web:
            raise BadInput("`app.http.url` is no web address. Write it as in `https://staging.example.com/route`.")
        if "@" in start.netloc:
            raise BadInput("`app.http.url` holds a user or password. Send it under `headers`, as `authorization`.")
        if any("#" in part for part in self._url[:-1:2]):
            raise BadInput("What follows `#` in `app.http.url` is never sent. Put the placeholders before it.")
        origin = f"{start.scheme}://{start.netloc}"
        return origin, self.masked(" ".join([origin, start.path, start.query, *self._url[1:]]), is_error=True)

    def _check_body(self) -> None:
        body, kind = self._body, self._headers.get("content-type", "")
        if kind.startswith(_FORM) and body is not None and not isinstance(body, dict):
            raise BadInput("A form has fields. Write `app.http.body` as in `{text: '{{input}}'}`.")
        if not isinstance(body, str) or PLACEHOLDER.fullmatch(body.strip()):
            return
        if not kind.startswith("text/plain") and (kind or PLACEHOLDER.sub("x", body).lstrip()[:1] in "{[<"):
            raise BadInput(
                "`app.http.body` is one text, in which a case could break out of its place. Write it as a section, "
                "as in `{text: '{{input}}'}`, or set the header `content-type: text/plain`."
            )


def turn_input(fields: Json, messages: list[Json], session: object) -> Json:
    """What the placeholders stand for in one turn of a conversation."""
    said = {"input": program_input(fields, messages), "messages": messages, "message": messages[-1]["content"]}
    return fields | said | {SESSION: session}


def _header_placeholder(name: str) -> str:
    return f"`app.http.headers.{name}` has a placeholder. Put the case's text in `body` or `url`."


def _in_url(value: Any) -> str:
    text = quote(clean(as_text(value)), safe="")
    return text.replace(".", "%2E") if text in (".", "..") else text


def _filled(part: Any, values: Json) -> Any:
    """A text that is one placeholder and nothing else becomes that value, so that numbers and lists keep their type."""
    if isinstance(part, dict):
        return {key: _filled(inner, values) for key, inner in cast("Json", part).items()}
    if isinstance(part, list):
        return [_filled(inner, values) for inner in cast("list[Any]", part)]
    if not isinstance(part, str):
        return part
    return values[whole[1]] if (whole := PLACEHOLDER.fullmatch(part)) else Template(part).fill(values)
