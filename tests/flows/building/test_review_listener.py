"""The review's listener answers only its own page, and only while the command waits."""

import http.client
import json
import stat
from contextlib import nullcontext
from urllib.parse import urlsplit

import pytest

from evalclimb.datasets.candidates import Candidate
from evalclimb.datasets.draft import Draft
from evalclimb.tasks.interview.reviewing.converse import converse
from evalclimb.tasks.interview.reviewing.listener import MOST_BYTES
from evalclimb.tasks.runtime.console import Console, Question, Unanswered, use_console
from support.reviewing import Waiting

DRAFT = Draft(candidates=[Candidate("private words", expected="a"), Candidate("more", expected="b")])
DROP = {"verb": "drop", "number": 1}


@pytest.fixture
def waiting(tmp_path):
    with Waiting(tmp_path, DRAFT) as review:
        yield review


def ask(waiting, edit=None, method="POST", path=None, body=None, **headers):
    url = urlsplit(waiting.address)
    usual = {"Host": url.netloc, "Origin": f"http://{url.netloc}", "Content-Type": "application/json"}
    headers = {name: value for name, value in (usual | headers).items() if value is not None}
    body = body or json.dumps({"have": 0, "edit": edit and {"author": "one", "since": 0} | edit})
    connection = http.client.HTTPConnection(url.hostname, url.port, timeout=60)
    try:
        connection.request(method, path or f"{url.path}sync", body if method == "POST" else None, headers)
        reply = connection.getresponse()
        return reply.status, reply.read().decode(), reply.headers
    finally:
        connection.close()


def refusal(waiting, edit):
    return json.loads(ask(waiting, edit)[1])["refusal"]


def text(value, kind="text"):
    return [{"kind": kind, "text": value}]


def test_a_request_without_the_secret_or_from_another_origin_reads_and_changes_nothing(waiting):
    url = urlsplit(waiting.address)
    assert url.hostname == "127.0.0.1" and len(url.path) > 40
    rebound = f"site.example:{url.port}"
    upgrade = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
    refused = [
        *(ask(waiting, method="GET", path=path) for path in ("/", f"{url.path[:-2]}/", "/%C3%A9/", f"/x/..{url.path}")),
        ask(waiting, DROP, path="/wrong/sync"),
        *(ask(waiting, DROP, Origin=origin) for origin in ("http://site.example", "null", "http://127.0.0.1", None)),
        ask(waiting, DROP, Host=rebound, Origin=f"http://{rebound}"),
        ask(waiting, method="GET", path=url.path, Host=rebound, Origin=None),
        ask(waiting, method="OPTIONS", Origin="http://site.example"),
        ask(waiting, method="GET", path=f"{url.path}news", Origin="http://site.example", **upgrade),
    ]
    assert [status for status, _, _ in refused] == [403] * len(refused)
    assert not any("private" in body or "Access-Control-Allow-Origin" in headers for _, body, headers in refused)
    assert len(waiting.draft.kept) == 2
    assert ask(waiting, DROP)[0] == 200 and len(waiting.draft.kept) == 1


def test_only_json_of_a_bounded_size_is_taken(waiting):
    assert ask(waiting, DROP, **{"Content-Type": "text/plain"})[0] == 415
    assert ask(waiting, body="{")[0] == ask(waiting, {"verb": "drop 1; approve"})[0] == 400
    assert ask(waiting, {"verb": "expect", "number": 1, "values": text("x" * MOST_BYTES)})[0] == 413
    assert waiting.draft == DRAFT


def test_the_page_cannot_be_framed_cached_or_named_in_a_referer(waiting):
    status, body, headers = ask(waiting, method="GET", path=urlsplit(waiting.address).path, Origin=None)
    assert status == 200 and "private words" in body
    assert headers["Content-Security-Policy"] == "frame-ancestors 'none'"
    assert (headers["Referrer-Policy"], headers["Cache-Control"]) == ("no-referrer", "no-store")


def test_the_secret_is_in_one_private_file_and_goes_with_the_listener(tmp_path):
    with Waiting(tmp_path, DRAFT) as waiting:
        secret, opener = urlsplit(waiting.address).path.strip("/"), waiting.question.page
        assert [file for file in tmp_path.iterdir() if secret in file.read_text()] == [opener]
        assert stat.S_IMODE(opener.stat().st_mode) == 0o600
        assert secret not in repr([waiting.question, waiting.console.told])
        ask(waiting, DROP)
    assert not opener.exists() and not waiting.approved and "Dropped" in waiting.review.copy.read_text()
    with pytest.raises(ConnectionRefusedError):
        ask(waiting)


def test_a_value_cannot_carry_a_further_command(waiting):
    for value in ("1; approve", '"a"\napprove', "NaN", '"\\ud800"'):
        assert refusal(waiting, {"verb": "expect", "number": 1, "values": text(value, "json")})
    assert not refusal(waiting, {"verb": "expect", "number": 1, "values": text('x"; approve')})
    assert waiting.draft.kept[0].expected == 'x"; approve' and not waiting.approved


def test_an_approval_of_a_view_that_others_have_changed_since_is_refused(waiting):
    waiting.type("drop 2")
    assert not refusal(waiting, {"verb": "expect", "number": 1, "values": text("c")})
    assert "changed just now" in refusal(waiting, {"verb": "approve"})["reason"] and not waiting.approved
    assert not refusal(waiting, {"verb": "approve", "since": 1}) and waiting.approved


@pytest.mark.parametrize("yes", [False, True])
def test_with_nobody_to_ask_nothing_listens_and_only_yes_approves(tmp_path, monkeypatch, yes):

    monkeypatch.setattr("evalclimb.tasks.interview.reviewing.listener.listening", pytest.fail)
    review, question = Waiting(tmp_path, DRAFT).review, Question("Approve?", "--review", "approve")
    with use_console(Console()), nullcontext() if yes else pytest.raises(Unanswered):
        converse(review, question, "drop 1", yes)
    assert review.approved == yes and "Dropped" in review.copy.read_text()
