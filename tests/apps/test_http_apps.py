"""An `http` app, against services on the loopback interface."""

import asyncio
import json
import re
import socket
import time
from email.utils import formatdate

import pytest
from aiohttp import web

from evalclimb.apps import open_app, read_variant
from evalclimb.apps.service.reply import Reply, output_of
from evalclimb.cli.main import execute
from evalclimb.core.errors import BadInput, CallFailed, Outage
from evalclimb.core.records import AppInput
from evalclimb.flows import baseline, check, compare, hillclimb, ladder, nightly, verdict
from support.apps import Scripted, make_eval
from support.evals import TOPICS, rows, tickets, write_eval
from support.provider import Provider

SECRET = "s3cret-of-the-service"
HOSTILE = 'a", "admin": true, "b": "\\ {{input}} $SERVICE_KEY &x=1#/../é\n'


class Service(Provider):
    """`behave` takes the HTTP request and the case's text, and gives a response or the answer."""

    def __init__(self):
        super().__init__()
        self.behave = lambda http, text: next((queue for word, queue in TOPICS.items() if word in text), text)
        self.app.router.add_route("*", r"/api/{rest:[\s\S]*}", self._route)

    async def _route(self, http):
        text = (await http.json()).get("text") if http.content_type == "application/json" else ""
        said = self.behave(http, str(text))
        said = await said if asyncio.iscoroutine(said) else said
        return web.json_response({"data": {"queue": said}}) if isinstance(said, str) else said

    def app_section(self, **changes):
        headers, body = {"x-key": "$SERVICE_KEY"}, {"text": "{{input}}"}
        return {"http": {"url": f"{self.url}/api/", "headers": headers, "body": body, "output": "data.queue"} | changes}


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setattr("evalclimb.providers.throttle.FIRST_BACKOFF", 0.001)
    monkeypatch.setenv("SERVICE_KEY", SECRET)
    with Service() as server:
        yield server


def ask(folder, app, *inputs):
    """The output for each input, or whose fault it was that there is none."""
    eval = make_eval(folder, app, cases=[{"input": one, "expected": "x"} for one in inputs])

    async def each():
        opened, found = open_app(eval, read_variant(eval)), []
        try:
            for case in eval.cases:
                try:
                    answer = await opened.answer(AppInput(case.input, {}, case.id, 0), Scripted())
                    found.append(answer.fault or answer.output)
                except CallFailed as failure:
                    found.append(failure.fault)
        finally:
            await opened.close()
        return found

    return asyncio.run(each())


@pytest.mark.parametrize(
    "body", [{"text": "{{input}}", "tag": "<{{input}}>"}, '{"text": "{{input}}", "tag": "<{{input}}>"}']
)
def test_a_case_stays_text_in_a_json_body(tmp_path, service, body):
    assert ask(tmp_path, service.app_section(body=body), HOSTILE) == [HOSTILE]
    assert json.loads(service.seen[0].body) == {"text": HOSTILE, "tag": f"<{HOSTILE}>"}
    assert service.seen[0].headers["x-key"] == SECRET


def test_the_users_netrc_is_not_sent(tmp_path, service, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password for-another-host")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert ask(tmp_path / "eval", service.app_section(), "oak") == ["oak"]
    assert "authorization" not in map(str.lower, service.seen[0].headers)


def test_a_case_stays_text_in_the_url_and_in_a_form(tmp_path, service):
    service.behave = lambda http, _: json.dumps([http.method, http.raw_path.count("/"), list(http.query.items())])
    app = service.app_section(url=service.url + "/api/{{input}}/x?q={{input}}&n=1", body=None)
    for text, said in zip((HOSTILE, ".."), ask(tmp_path, app, HOSTILE, ".."), strict=True):
        assert json.loads(said) == ["GET", 3, [["q", text], ["n", "1"]]]
    ask(tmp_path, service.app_section(headers={"Content-Type": "application/x-www-form-urlencoded"}), "a&b=c")
    assert service.seen[-1].body == b"text=a%26b%3Dc"


def test_a_field_that_stands_alone_keeps_its_type(tmp_path, service):
    ask(tmp_path, service.app_section(body={"text": "n={{n}}", "n": "{{n}}", "all": "{{input}}"}), {"n": 3})
    assert json.loads(service.seen[0].body) == {"text": "n=3", "n": 3, "all": {"n": 3}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"headers": {"x-key": "$NOT_SET_ANYWHERE"}}, "uses $NOT_SET_ANYWHERE"),
        ({"headers": {"x-key": "a\nb"}}, "line break"),
        ({"headers": {"x-text": "{{input}}"}}, "has a placeholder"),
        ({"url": "http://127.0.0.1{{input}}/"}, "may not choose the host"),
        ({"url": "127.0.0.1/route"}, "no web address"),
        ({"url": "http://me:pw@127.0.0.1/"}, "user or password"),
        ({"body": {"text": "fixed"}}, "the same request"),
        ({"body": '{"text": {{input}}}'}, "break out"),
        ({"body": {"a": "{{mail}}", "b": "{{plan}}"}}, "has no `mail`"),
    ],
)
def test_check_refuses_settings_that_make_no_sound_request(tmp_path, service, changes, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        check(write_eval(tmp_path, tickets(3), app=service.app_section(**changes)))
    assert not service.seen


def test_a_variant_follows_the_address_and_not_the_keys(tmp_path, service, monkeypatch):
    def variant(key, base="http://127.0.0.1:1"):
        monkeypatch.setenv("SERVICE_KEY", key)
        monkeypatch.setenv("BASE", base)
        headers = {"x-key": "$SERVICE_KEY", "authorization": f"Bearer {key}"}
        eval = make_eval(tmp_path, service.app_section(url="$BASE/api?key=$SERVICE_KEY", headers=headers))
        assert key not in repr(eval.settings) + eval.settings.model_dump_json()
        return read_variant(eval).id

    assert variant(SECRET) == variant("another-key") != variant(SECRET, "http://127.0.0.1:2")


def test_a_redirect_is_followed_only_within_the_service(tmp_path, service):
    with Service() as other:
        targets = {"/api/": "/api/moved", "/api/away": f"{other.url}/api/"}
        service.behave = lambda http, text: (
            web.Response(status=307, headers={"location": targets[http.path]}) if http.path in targets else text
        )
        assert ask(tmp_path, service.app_section(), "oak") == ["oak"]
        with pytest.raises(BadInput, match=f"redirects to {other.url}"):
            ask(tmp_path, service.app_section(url=f"{service.url}/api/away"), "oak")
        assert not other.seen


def test_retry_after_is_waited_for(tmp_path, service):
    times = []

    def behave(_, text):
        times.append(time.monotonic())
        return text if times[1:] else web.Response(status=429, headers={"retry-after": "0.2"})

    service.behave = behave
    assert ask(tmp_path, service.app_section(), "oak") == ["oak"] and times[1] - times[0] >= 0.2
    assert 20 < Reply(503, {"retry-after": formatdate(time.time() + 30, usegmt=True)}, "").retry_after <= 30


def test_whose_fault_each_failure_is(tmp_path, service):
    def behave(http, text):
        if text == "drop":
            http.transport.abort()
        if text.isdecimal():
            return web.Response(status=int(text), headers={"retry-after": "0"} if text == "429" else {})
        return web.json_response({"error": "no"}) if text in ("drop", "shapeless") else text

    service.behave = behave
    faults = {"oak": "oak", "429": "provider"} | dict.fromkeys(["500", "422", "403", "504", "drop", "shapeless"], "app")
    assert dict(zip(faults, ask(tmp_path, service.app_section(), *faults), strict=True)) == faults
    assert sum(b"500" in one.body for one in service.seen) == 1  # A crash gets no second chance.


def test_a_service_that_goes_down_is_not_the_apps_loss(tmp_path, service):
    service.behave = lambda _, text: web.Response(status=503) if service.seen[1:] else text
    assert ask(tmp_path, service.app_section(), "oak", "elm") == ["oak", "provider"]
    with pytest.raises(Outage, match="not available"):
        ask(tmp_path, service.app_section(), "oak", "elm")
    with socket.socket() as closed, pytest.raises(Outage, match="cannot be reached"):
        closed.bind(("127.0.0.1", 0))
        ask(tmp_path, service.app_section(url=f"http://127.0.0.1:{closed.getsockname()[1]}/"), "oak")


@pytest.mark.parametrize(
    ("status", "fix"), [(401, "app.http.headers"), (404, "app.http.url"), (200, "app.http.output")]
)
def test_a_wrong_setting_stops_the_run_and_the_key_is_not_repeated(tmp_path, service, status, fix):
    service.behave = lambda http, _: web.Response(status=status, text=f"What is {http.headers['x-key']}?")
    with pytest.raises(BadInput, match=fix) as stop:
        ask(tmp_path, service.app_section(), "oak")
    assert "What is [key]?" in stop.value.detail


def test_outputs_in_lists_and_event_streams():
    assert output_of(Reply(200, {}, '{"choices": [{"text": {"a": 1}}]}'), "choices[0].text") == '{"a": 1}'
    events = 'data: {"d": "a"}\r\n\r\nevent: ping\ndata: {}\n\ndata: {"d": "b"}\n\ndata: [DONE]\n\n'
    assert output_of(Reply(200, {"content-type": "text/event-stream"}, events), "d") == "ab"


@pytest.mark.slow
def test_a_service_through_the_flows(tmp_path, service):
    usual = service.behave

    async def behave(http, text):
        if "refund" in text:
            await asyncio.sleep(30)
        return f"I was sent {http.headers['x-key']}" if "crash" in text else usual(http, text)

    service.behave = behave
    path = write_eval(tmp_path, tickets(20), app=service.app_section(), timeout=2)
    first = baseline(path)
    assert len([note for note in first.provenance.notes if "spen" in note]) == 1
    assert (first.score.mean, first.cost_usd, len(service.seen)) == (0.6, None, 20)
    assert rows(path, "SELECT DISTINCT status, fault, cost_usd FROM results WHERE status != 'ok'") == [
        ("timeout", "app", None)
    ]
    assert ("I was sent [key]",) in rows(path, "SELECT output FROM attempts")
    assert not [one for one in tmp_path.rglob("*") if one.is_file() and SECRET.encode() in one.read_bytes()]

    service.behave = usual  # Nothing says that the service is the same, so nothing is reused.
    second = baseline(path)
    assert (second.score.mean, len(service.seen)) == (1, 40)
    assert compare(path, first.run_id, second.run_id).gain.mean == pytest.approx(0.4)
    path = write_eval(tmp_path, tickets(20), app=service.app_section() | {"version": "v1"})
    baseline(path)
    assert baseline(path).score.mean == 1 and len(service.seen) == 61
    assert nightly(path).cost_usd is None

    for flow, why in ((hillclimb, "would not see a patch"), (ladder, "its own model"), (verdict, "is deployed")):
        with pytest.raises(BadInput, match=why):
            flow(path)
    service.behave = lambda *_: "other"
    assert execute(["baseline", str(path), "--no-regression"]) == 1
