"""What the report server gives out, and to whom."""

import socket
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.sync_api import expect
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

from evalclimb.core.errors import BadInput
from evalclimb.loading import load_eval
from evalclimb.storage.store import Store
from evalclimb.tasks.runtime.server.links import ReportFolder, report_address, run_address, served_at
from evalclimb.tasks.runtime.server.report_server import serving_reports
from support.browser import chromium
from support.evals import tickets, write_eval

LOGIN = ("team", "the pässword")
THEIR_SERVER = {PREFECT_API_URL: "https://me:hidden@prefect.example/api", PREFECT_API_AUTH_STRING: ":".join(LOGIN)}
"""Only links are made from it. Nothing is sent there."""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "home"))
    (tmp_path / "desk").mkdir()
    reports = Store(tmp_path / "desk").reports_folder
    (reports / "run").mkdir(parents=True)
    for name in ("index.html", "run/index.html", "run/data.js", "run/climb.patch", "run/a b.svg", ".draft.html"):
        (reports / name).write_text(f"<h1>{name}</h1>")
    (reports.parent / "private.html").write_text("not a report")
    return ReportFolder(reports, None)


@contextmanager
def served(folder, port=0):
    with temporary_settings(THEIR_SERVER), serving_reports(None, port) as secret_file:
        assert secret_file is None
        with httpx.Client(base_url=served_at(folder), auth=LOGIN, trust_env=False) as client:
            yield client


def test_reports_need_the_password_or_the_cookie_that_it_buys(folder, tmp_path):
    with served(folder) as client:
        for path in ("", "run/index.html", "run/data.js", "missing.html", "sign-in"):
            for login in (None, ("team", "wrong")):
                refused = client.get(path, auth=login, headers={"cookie": "evalclimb-reports=guess"})
                assert refused.status_code == 401 and "<h1>run" not in refused.text and not refused.cookies
        cookie = client.get("sign-in").headers["set-cookie"]
        assert "HttpOnly" in cookie and "Path" not in cookie and "sword" not in cookie
        assert client.get("run/", auth=None).text == "<h1>run/index.html</h1>"
        other = served_at(ReportFolder(tmp_path / "other/.evalclimb/reports", None))
        assert client.get(other, auth=None, headers={"cookie": cookie.partition(";")[0]}).status_code == 401


def test_only_pages_and_their_scripts_can_run(folder):
    with served(folder) as client:
        got = [client.get(f"run/{name}?show=worse") for name in ("index.html", "data.js", "climb.patch", "a b.svg")]
    kinds = [one.headers["content-type"].partition(";")[0] for one in got]
    assert kinds == ["text/html", "text/javascript", "text/plain", "text/plain"]
    assert {one.headers["cross-origin-resource-policy"] for one in got} == {"same-origin"}


def test_nothing_but_the_files_of_reports_is_given_out(folder):
    (folder.path / "run/file.html").symlink_to(folder.path.parent / "private.html")
    (folder.path / "store").symlink_to(folder.path.parent)
    (folder.path / "loop").symlink_to(folder.path / "loop")
    ways = [
        "../private.html",
        "%2e%2e/private.html",
        "run/..%2f..%2fprivate.html",
        f"/{folder.path.parent}/private.html",
    ]
    ways += ["run/file.html", "store/private.html", "loop", ".draft.html", "run", "a%00b", "x" * 5000, "../.salt/"]
    with served(folder) as client:
        url, login = client.base_url, client.get("").request.headers["authorization"]

        def status(path):
            with closing(HTTPConnection(url.host, url.port)) as raw:  # It sends `..` as it stands.
                raw.request("GET", url.path + path, headers={"Authorization": login})
                return raw.getresponse().status

        assert status("run/index.html") == 200
        assert {way: status(way) for way in ways} == dict.fromkeys(ways, 404)
        assert {client.request(verb, "index.html").status_code for verb in ("POST", "PUT", "DELETE")} == {405}
        folder.path.rename(folder.path.with_name("moved"))
        folder.path.symlink_to(folder.path.parent)
        assert status("private.html") == 404 and served_at(folder) is None


def test_another_host_is_refused_unless_the_eval_names_it(folder):
    with served(folder) as client:

        def statuses():
            hosts = ("localhost:9", "evals.example", "127.0.0.1.example", "[")
            return [client.get("", headers={"host": host}).status_code for host in hosts]

        assert statuses() == [200, 421, 421, 421]
        link = report_address(folder._replace(published_at="https://evals.example/desk"), folder.path / "run/a b.svg")
        assert link == "https://evals.example/desk/run/a%20b.svg" and statuses() == [200, 200, 421, 421]


def test_a_link_is_made_only_while_it_works_and_works_again_after_a_restart(folder):
    page = folder.path / "run/index.html"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1] - 1
        with served(folder, port):
            link = report_address(folder, page)
            assert report_address(folder, folder.path.parent / "private.html").startswith("/")
            assert run_address("abc") == "https://prefect.example/runs/flow-run/abc"
        with temporary_settings(THEIR_SERVER):
            assert report_address(folder, page) == str(page)
            with serving_reports(None, port):
                assert urlsplit(link).port > port + 1 and httpx.get(link, auth=LOGIN, trust_env=False).is_success


def test_a_temporary_server_has_paths_or_the_published_address(folder):
    page = folder.path / "run/index.html"
    with temporary_settings({PREFECT_API_URL: ""}), serving_reports(None, 0):
        assert report_address(folder, page) == str(page) and run_address("abc") is None
    assert (
        report_address(folder._replace(published_at="https://x.example/"), page) == "https://x.example/run/index.html"
    )


def test_a_server_with_no_password_gets_one_for_its_reports(folder):
    with temporary_settings({PREFECT_API_AUTH_STRING: ""}), serving_reports(None, 0) as secret_file:
        link, login = served_at(folder), tuple(secret_file.read_text().split(":"))
        assert [httpx.get(link, auth=one, trust_env=False).status_code for one in (None, login)] == [401, 200]
        assert secret_file.stat().st_mode & 0o077 == 0
    assert not secret_file.exists()


@pytest.mark.parametrize(
    "url", ["evals.example", "javascript:alert(1)", "https://me:hush@x.example", "https://x/?key=hush", "http://[", ""]
)
def test_reports_url_must_be_a_plain_web_address(tmp_path, url):
    with pytest.raises(BadInput, match="`reports_url`: should be an address") as refused:
        load_eval(write_eval(tmp_path, tickets(3), reports_url=url))
    assert "hush" not in str(refused.value)


@pytest.mark.browser
def test_signing_in_behind_a_proxy_leads_to_the_place_that_was_asked_for(folder):
    with served(folder) as client, proxy(str(client.base_url), "/team/evals/") as front, chromium() as browser:
        page = browser.new_page()
        page.goto(link := f"{front}run/index.html?show=worse#cases")
        page.get_by_label("Password").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That is not the password.")
        page.get_by_label("Password").fill(":".join(LOGIN) + " ")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("run/index.html")
        assert page.url == link and [one["path"] for one in page.context.cookies()] == ["/team/evals"]


@contextmanager
def proxy(upstream, prefix):
    class Forward(BaseHTTPRequestHandler):
        def do_GET(self):
            reply = httpx.get(upstream + self.path.removeprefix(prefix), headers=dict(self.headers), trust_env=False)
            self.send_response_only(reply.status_code)
            for header in reply.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{prefix}"
        finally:
            server.shutdown()
