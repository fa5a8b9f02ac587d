"""What the owner of `evalclimb serve` sees: the list of runs, the logs, the alerts and the linked reports."""

import json
import os
import re
import signal
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from aiohttp import web
from playwright.sync_api import expect

from support.browser import chromium
from support.evals import COMMAND, TOPICS, cli, cli_json, tickets, write_eval
from support.prefect_server import Api, no_server, running_server, wait_for
from support.proposers import append, scripted
from support.provider import KEY, Provider, user_of
from support.serving import add_webhook, process

pytestmark = pytest.mark.slow

CASES = tickets(100)
FIX = "parcel -> shipping\ncrash -> bugs\nrefund -> returns\n"
PATIENCE = 60_000


def knowing_all_but(*unknown):
    return lambda request: next((TOPICS[w] for w in user_of(request).split() if w in TOPICS.keys() - unknown), "other")


@contextmanager
def serve(env, path, port=0):
    with process(COMMAND, "serve", path, "--port", port, "--json", env=env) as running:
        yield json.loads(running.stdout.readline())
        running.send_signal(signal.SIGTERM)
        running.wait(120)


def run_of(api, run_id):
    (run,) = api.post("/flow_runs/filter", {"flow_runs": {"name": {"like_": run_id}}})
    return run


def logs_of(api, run):
    """The level and text of each line, once the last has come."""

    def read():
        found = api.post("/logs/filter", {"logs": {"flow_run_id": {"any_": [run["id"]]}}, "sort": "TIMESTAMP_ASC"})
        return any("Report: " in one["message"] for one in found) and [(x["level"], x["message"]) for x in found]

    return wait_for(read)


def link_in(lines, name="Report"):
    return re.findall(rf"^{name}: (\S+)$", "\n".join(text for _, text in lines), re.MULTILINE)[-1]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """Two nights, the second 20 points lower, a climb, and a baseline of another eval. Then `serve` was restarted."""
    folder, provider, alerts = tmp_path_factory.mktemp("ui"), Provider(), []

    async def hear(request):
        alerts.append((await request.json())["text"])
        return web.json_response({})

    provider.app.router.add_post("/alerts", hear)
    settings = {"nightly": {"notify": "custom-webhook/team"}, "triggered_climb": {"budget_usd": 5, "after": []}}
    path = write_eval(folder / "desk", CASES, hillclimb={"rounds": 2}, **settings)
    with provider:
        env = no_server(folder / "home") | {"ANTHROPIC_BASE_URL": provider.url}

        def connect(said):
            secret = Path(said["secret_file"]).read_text()
            return Api({"PREFECT_API_URL": f"{said['ui']}/api", "PREFECT_API_AUTH_STRING": secret}), secret

        def command(*arguments):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(os, "environ", env)
                return cli(*arguments, "--json")

        def deployed(flow, **parameters):
            run = api.start(api.get(f"/deployments/name/{flow}/desk")["id"], **parameters)
            assert api.settled(run)["type"] == "COMPLETED"
            return wait_for(lambda: (found := api.get(f"/flow_runs/{run}"))["state_name"] != "Completed" and found, 60)

        with serve(env, path) as said:
            api, old_secret = connect(said)
            add_webhook(api, f"{provider.url}/alerts")
            provider.behave = knowing_all_but()
            first = command("nightly", path)
            other = json.loads(command("baseline", write_eval(folder / "other", tickets(10))).stdout)
            provider.behave = knowing_all_but("crash")
            fallen = deployed("nightly")
            provider.behave = scripted(append(f"For example: {' '.join(c['input'] for c in CASES)}"), append(FIX))
            climb = deployed("hillclimb", yes=True)
            wait_for(lambda: len(alerts) == 2)
            runs = {"first": run_of(api, json.loads(first.stdout)["run_id"]), "other": run_of(api, other["run_id"])}
            runs |= {"fallen": fallen, "climb": climb}
            logs = {name: logs_of(api, run) for name, run in runs.items()}
        with serve(env, path, httpx.URL(said["ui"]).port) as said:
            api, secret = connect(said)
            known = {"alerts": alerts, "terminal": first, "secrets": [old_secret, secret], "path": path}
            yield SimpleNamespace(api=api, said=said, secret=secret, runs=runs, logs=logs, **known)


def test_the_list_has_each_runs_outcome_and_score(desk):
    shown = {name: (run["state_name"], run["name"].partition(": ")[2]) for name, run in desk.runs.items()}
    assert shown["first"] == ("Completed", "100.0%, first") and shown["other"] == ("Completed", "100.0%")
    assert shown["fallen"] == ("Regression", "⚠️ 80.0%, regression (−20.0 points)")
    assert shown["climb"][0] == "Merge" and re.fullmatch(
        r"merge, [\d.]+% → 100.0% \(\+[\d.]+ points\)", shown["climb"][1]
    )
    fallen = desk.runs["fallen"]
    assert {"desk", "regression", "needs-attention"} <= set(fallen["tags"])
    assert fallen["state"]["message"].startswith("Regression: 20.0 points below")
    assert {run["state_type"] for run in desk.runs.values()} == {"COMPLETED"} and desk.terminal.returncode == 0
    states = [state["name"] for state in desk.api.get(f"/flow_run_states/?flow_run_id={fallen['id']}")]
    assert states[-2:] == ["Completed", "Regression"], "Automations that wait for Completed must still get it."


def test_the_logs_tell_the_plan_the_rounds_and_the_outcome(desk):
    def levels(run, pattern):
        return [level for level, text in desk.logs[run] if re.match(pattern, text)]

    for night in ("first", "fallen"):
        assert levels(night, r"100 cases × 1 repeat .* = 100 trials\. Roughly .*\$0\.\d\d.*\$20") == [20]
    assert levels("first", "First night") == [20] and levels("fallen", "Regression: 20.0 points below") == [40]
    assert levels("other", r"Warning \(headroom\)") == [30]
    assert levels("climb", r"100 cases \(\d+ train.* up to 2 rounds.*\$5\b") == [20]
    assert levels("climb", r"Round 1: rejected\. \w") == levels("climb", r"Round 2: kept\. .*\nTrain: \+") == [20]
    assert levels("climb", "Merge") == [20] and levels("climb", r"Warning \(noise\).*number of cases\.$") == [30]
    assert not levels("climb", "Finished in state Completed")
    assert desk.terminal.stderr.count("100 cases × 1 repeat") == 1 and "First night" not in desk.terminal.stderr


def test_prefect_and_alerts_get_no_held_out_text_and_no_secret(desk):
    artifacts, runs = desk.api.post("/artifacts/filter"), desk.api.post("/flow_runs/filter")
    everything = json.dumps([desk.logs, desk.alerts, artifacts, runs])
    hidden = [KEY, *(secret.partition(":")[2] for secret in desk.secrets), *(c["input"].split()[0] for c in CASES)]
    assert "Round 1: rejected" in everything and not [text for text in hidden if text in everything]


def test_nights_have_a_history_of_their_own(desk):
    def versions(key):
        return desk.api.post("/artifacts/filter", {"artifacts": {"key": {"any_": [key]}}, "sort": "CREATED_DESC"})

    assert [one["description"] for one in versions("desk-nightly")] == [
        "80.0%, regression (−20.0 points)",
        "100.0%, first",
    ]
    rows = [row.split(" | ") for row in versions("desk-nightly-history")[0]["data"].splitlines() if "UTC" in row]
    assert [(row[1], row[4]) for row in rows] == [("**80.0%**", "⚠️ **Regression** |"), ("**100.0%**", "First |")]
    assert link_in(desk.logs["fallen"]) in rows[0][0] and not versions("desk-score")


def test_alerts_and_events_link_to_the_report_the_trend_and_the_run(desk):
    night, run = desk.logs["fallen"], f"{desk.said['ui']}/runs/flow-run/{desk.runs['fallen']['id']}"
    links = {"report": link_in(night), "trend": link_in(night, "Trend"), "run": run}
    assert desk.alerts[0].splitlines()[1:] == [f"{name.capitalize()}: {url}" for name, url in links.items()]
    assert f"Report: {link_in(desk.logs['climb'])}" in desk.alerts[1]
    (event,) = desk.api.post("/events/filter", {"filter": {"event": {"name": ["evalclimb.regression"]}}})["events"]
    assert event["payload"]["links"] == links and Path(event["payload"]["trend"]).is_file()


@pytest.fixture
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(desk, browser):
    """A page that has logged in to the Prefect UI."""
    with browser.new_context(viewport={"width": 1400, "height": 2000}) as context:
        context.set_default_timeout(PATIENCE)
        page = context.new_page()
        page.goto(desk.said["ui"])
        page.locator("input[type=password]").fill(desk.secret)
        page.keyboard.press("Enter")
        page.wait_for_url("**/dashboard*")
        yield page


def sees(page, text):
    page.get_by_text(text).first.wait_for()


@pytest.mark.browser
def test_from_the_list_a_click_on_a_link_opens_the_report_with_no_second_login(desk, page):
    page.get_by_role("link", name="Runs", exact=True).click()
    page.get_by_role("link", name="80.0%, regression (−20.0 points)").click()
    with page.context.expect_page() as opened:
        page.get_by_role("link", name=link_in(desk.logs["fallen"])).click()
    sees(opened.value, "20.0 points below")
    assert httpx.URL(opened.value.url).port != httpx.URL(desk.said["ui"]).port

    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_role("heading", name="desk-nightly", exact=True).click()
    page.get_by_role("link", name="Trend", exact=True).click()
    page.wait_for_url(lambda url: url.endswith("eval-trend.html") and not url.startswith(desk.said["ui"]))
    sees(page, "Regression")
    page.go_back()
    page.get_by_role("link", name="All runs", exact=True).wait_for()

    page.goto(desk.alerts[0].rpartition("Run: ")[2])
    sees(page, desk.runs["fallen"]["name"])
    page.goto(f"{link_in(desk.logs['other'])}?show=passing#cases")
    sees(page, "100.0% on 10 cases")
    assert page.url.endswith("index.html?show=passing#cases")
    page.goto(desk.said["reports"]["desk"])
    page.locator(f"a[href*='{link_in(desk.logs['climb']).split('/')[-2]}']").first.wait_for()


@pytest.mark.browser
def test_a_link_from_an_alert_asks_for_the_password(desk, browser):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(link_in(desk.logs["fallen"]))
        page.get_by_label("Password").fill(desk.secrets[0])
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That is not the password.", timeout=PATIENCE)
        page.get_by_label("Password").fill(desk.secret)
        page.keyboard.press("Enter")
        sees(page, "20.0 points below")


@pytest.mark.browser
def test_a_page_among_the_reports_cannot_act_on_the_ui(desk, page):
    script = f"""fetch("{desk.said["ui"]}/api/health", {{ mode: "no-cors" }}).then(() => "sent", () => "blocked")
        .then((call) => (document.title = JSON.stringify([localStorage.length, document.cookie, call])))"""
    (desk.path.parent / ".evalclimb/reports/odd.html").write_text(f"<script>{script}</script>")
    page.goto(link := desk.said["reports"]["desk"] + "odd.html")
    expect(page).to_have_title('[0,"","blocked"]', timeout=PATIENCE)
    assert "localStorage.length" not in desk.api.http.get(link).text, "The UI's origin must never give out a file."
    (cookie,) = page.context.cookies()
    sent = {"cookie": f"{cookie['name']}={cookie['value']}"}
    assert httpx.post(f"{desk.said['ui']}/api/flow_runs/filter", headers=sent, trust_env=False).status_code == 401


def test_beside_the_users_own_server_reports_are_served_under_its_password(tmp_path, provider):
    provider.behave, path = knowing_all_but(), write_eval(tmp_path / "desk", tickets(10))
    with running_server(tmp_path / "home") as variables:
        api, login = Api(variables), tuple(variables["PREFECT_API_AUTH_STRING"].split(":"))
        with serve(os.environ | variables, path) as said:
            link = link_in(logs_of(api, run_of(api, cli_json("baseline", path, env=variables)["run_id"])))
            assert link.startswith(said["reports"]["desk"]) and said["secret_file"] is None
            assert [httpx.get(link, auth=one, trust_env=False).status_code for one in (None, login)] == [401, 200]
        result = cli_json("nightly", path, env=variables)
        assert link_in(logs_of(api, run_of(api, result["run_id"]))) == result["report"]


def test_a_python_caller_gets_the_result_and_a_published_report_gets_the_link(tmp_path, provider):
    from evalclimb.flows import hillclimb

    provider.behave = scripted(append("Be brief.\n"))
    path = write_eval(tmp_path, CASES, hillclimb={"rounds": 1}, reports_url="https://evals.example/desk")
    result, api = hillclimb(path, yes=True), Api(os.environ)
    run = run_of(api, result.run_id)
    assert (result.verdict, run["state_type"], run["state_name"]) == ("do-not-merge", "COMPLETED", "Do not merge")
    assert link_in(logs_of(api, run)) == f"https://evals.example/desk/{result.run_id}/index.html"


def test_setting_reports_url_runs_nothing_again(tmp_path, provider):
    from evalclimb.flows import baseline

    provider.behave = knowing_all_but()
    before = baseline(write_eval(tmp_path, tickets(10))).provenance
    provider.requests.clear()
    after = baseline(write_eval(tmp_path, tickets(10), reports_url="https://evals.example:8443/desk/"))
    same = ("cases", "grader", "variant")
    assert [getattr(after.provenance, name) for name in same] == [getattr(before, name) for name in same]
    assert len(provider.requests) <= 1, "Only the live check may call."
