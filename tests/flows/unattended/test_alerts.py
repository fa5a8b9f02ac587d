"""No night or triggered climb ends in silence. Each test has a real `evalclimb serve` and real webhooks."""

import asyncio
import signal
from datetime import UTC, datetime, timedelta

import psutil
import pytest
from aiohttp import web

from evalclimb.storage.store import Store
from support.evals import cli, router, tickets, write_eval
from support.prefect_server import no_server, wait_for
from support.provider import Error, Provider
from support.serving import add_webhook, is_running, living, serving

pytestmark = pytest.mark.slow
CRON = f"0 {(datetime.now(UTC).hour + 12) % 24} * * *"
"""No night is due during a test."""


class Desk:
    """An eval, its provider, and the alerts that the webhooks `team` and `other` have had."""

    def __init__(self, folder):
        self.folder, self.provider, self.alerts = folder, Provider(), []
        self.provider.app.router.add_post("/alerts/{name}", self._hear)
        self.configure(["team"])

    async def _hear(self, request):
        self.alerts.append((request.match_info["name"], (await request.json())["text"]))
        return web.json_response({})

    def configure(self, notify):
        nightly = {"notify": [f"custom-webhook/{name}" for name in notify], "cron": CRON}
        climbs = {"budget_usd": 50, "after": []}
        self.path = write_eval(self.folder / "desk", tickets(60), nightly=nightly, triggered_climb=climbs)

    @property
    def env(self):
        return no_server(self.folder / "home") | {"ANTHROPIC_BASE_URL": self.provider.url}

    def serve(self):
        return serving(self.env, self.path)

    def add_webhooks(self, api):
        for name in ("team", "other"):
            add_webhook(api, f"{self.provider.url}/alerts/{name}", name)

    def start(self, api, flow):
        return api.start(api.get(f"/deployments/name/{flow}/desk")["id"])

    def start_hanging(self, api, flow):
        """Returns once the run waits for the provider."""

        async def hang(request):
            await asyncio.sleep(600)

        self.provider.behave = hang
        self.provider.requests.clear()
        run = self.start(api, flow)
        wait_for(lambda: f"{flow} 2" in api.get(f"/flow_runs/{run}")["name"] and self.provider.requests)
        return run

    def heard(self, *starts):
        """Exactly these alerts, in any order, have reached `team` since the last call."""
        wait_for(lambda: len(self.alerts) >= len(starts))
        for (name, text), start in zip(sorted(self.alerts), sorted(starts), strict=True):
            assert name == "team" and text.startswith(start), self.alerts
        self.alerts.clear()


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path)
    with desk.provider:
        yield desk


def test_a_killed_serve_alerts_at_once_or_at_its_next_start_and_later_runs_go_on(desk):
    with desk.serve() as (serve, api, _):
        desk.add_webhooks(api)
        night, climb = desk.start_hanging(api, "nightly"), desk.start_hanging(api, "hillclimb")
        wait_for(lambda: Store(desk.path.parent).notes.night_due("eval.yaml").read())
        family = psutil.Process(serve.pid).children(recursive=True)
        (climbing,) = (one for one in family if is_running(one, climb))
        serve.kill(), climbing.kill()
        wait_for(lambda: not living(family))
    desk.heard("The nightly run failed: `evalclimb serve` was killed")

    Store(desk.path.parent).notes.night_due("eval.yaml").write((datetime.now(UTC) - timedelta(hours=1)).isoformat())
    with desk.serve() as (_, api, _):
        desk.heard("The triggered climb failed: its process died", "The nightly run did not start at")
        assert [api.settled(run)["type"] for run in (night, climb)] == ["CRASHED", "CRASHED"]
        desk.provider.behave = router
        assert api.settled(desk.start(api, "nightly"))["type"] == "COMPLETED"
        desk.provider.behave = lambda request: Error(401)
        assert api.settled(desk.start(api, "hillclimb"))["type"] == "FAILED"
        desk.heard("The triggered climb failed: ")


def test_a_night_that_is_skipped_killed_or_cancelled_alerts_once(desk):
    with desk.serve() as (serve, api, _):
        desk.add_webhooks(api)
        night = desk.start_hanging(api, "nightly")
        assert api.settled(desk.start(api, "nightly"))["type"] == "CANCELLED"
        desk.heard("The nightly run was cancelled: An earlier run is still in progress")

        (child,) = (one for one in psutil.Process(serve.pid).children(recursive=True) if is_running(one, night))
        child.kill()
        assert api.settled(night)["type"] == "CRASHED"
        desk.heard("The nightly run failed: its process died")

        deployment = api.get("/deployments/name/nightly/desk")["id"]
        scheduled = wait_for(lambda: api.runs(deployment, "SCHEDULED"))[0]["id"]
        api.post(f"/flow_runs/{scheduled}/set_state", {"state": {"type": "CANCELLED"}})
        desk.heard("The nightly run did not start. Prefect has it as Cancelled")

        night = desk.start_hanging(api, "nightly")
        api.post(f"/flow_runs/{night}/set_state", {"state": {"type": "CANCELLING"}})
        assert api.settled(night)["type"] == "CANCELLED"
        desk.heard("The nightly run was cancelled")

        desk.start_hanging(api, "nightly")
        serve.send_signal(signal.SIGTERM)
        assert serve.wait(120) == 0
        desk.heard("The nightly run was cancelled")


def test_alerts_follow_the_notify_setting(desk):
    def night(behave, notify):
        desk.configure(notify)
        desk.provider.behave = behave
        run = desk.start(api, "nightly")
        api.settled(run)
        return run

    def automations():
        return [one for one in api.post("/automations/filter") if one["name"].startswith("evalclimb alerts")]

    with desk.serve() as (_, api, _):
        desk.add_webhooks(api)
        night(router, ["other"])
        shown = api.artifacts(night(lambda request: "nobody", ["team"]))
        desk.heard("Regression: 40.0 points below")
        assert "Regression" in shown["desk-nightly"] and "Do not rely" not in shown["desk-nightly"]
        assert "**Fail**" not in shown["desk-health"] and len(automations()) == 1
        night(lambda request: Error(500), [])
        assert not automations() and not desk.alerts

    desk.configure(["team"])
    assert cli("nightly", desk.path, env=desk.env | {"PREFECT_API_URL": ""}, timeout=600).returncode == 3
    desk.heard("Outage, not a regression")
