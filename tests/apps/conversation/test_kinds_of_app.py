"""A conversation with each kind of app: its state lasts from turn to turn, and no trial sees another's."""

import asyncio
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from evalclimb import Answer, Eval, load_eval
from evalclimb.apps.conversation.replies import STATE_FILE
from support.apps import make_eval, tool_use
from support.capture.endpoints import OPENAI_KEY
from support.evals import MODEL
from support.provider import reply, user_of
from support.sandboxes import needs_supervisor
from support.stories.conversations import Trials, said, says, scenarios, with_user

CART = """
    from pathlib import Path
    cart = []
    def add(item):
        cart.append(item)
        with Path("log.txt").open("a") as log:
            log.write(item)
        return "+".join(cart)
    def chat(messages):
        return add(messages[-1]["content"])
    def dump():
        return {"cart": cart}
"""
TOOLS = "- {name: add, python: 'cart.py:add'}\n- {name: wave}\n"


def talk(folder, app, files=None, cases=None):
    eval = make_eval(folder, app, files, cases or scenarios(2), simulated_user={})
    return Trials(with_user(eval, says("a", "b"))).run()


def in_process(folder, app, cases=None, **settings):
    settings = {"simulated_user": says("a", "b")} | settings
    return Trials(load_eval(Eval(cases=cases or scenarios(2), app=app, grader="exact", folder=folder, **settings)))


@pytest.mark.slow
def test_a_prompt_keeps_its_tools_process_and_results(tmp_path, provider):
    def agent(request):
        last = request["messages"][-1]["content"]
        if isinstance(last, str):
            return reply([tool_use("add", item=last[-1]), tool_use("wave")], "tool_use")
        return f"<think>hidden</think>{last[0]['content']}"

    provider.behave = agent
    app = {
        "model": MODEL,
        "system_prompt": "s.md",
        "user_prompt": "u.md",
        "tools": "t.yaml",
        "end_state": "cart.py:dump",
    }
    files = {"cart.py": CART, "t.yaml": TOOLS, "s.md": "Serve {{name}}.", "u.md": "{{name}} says {{text}}"}
    for answer in talk(tmp_path, app, files, scenarios(2, name="Ann")):
        assert said(answer) == ["a", "a+b"] and answer.conversation.ended == "satisfied"
        assert [call["name"] for call in answer.tool_calls] == ["add", "wave"] * 2
        assert answer.files["log.txt"] == "ab" and json.loads(answer.files[STATE_FILE]) == {"cart": ["a", "b"]}
    last = provider.requests[-1]
    assert last["system"][0]["text"] == "Serve Ann." and last["messages"][0]["content"] == "Ann says a"
    assert [block["content"] for block in last["messages"][2]["content"]] == ["a", "Done."]
    assert "SECRET" not in json.dumps(provider.requests)


def test_a_python_app_has_one_process_for_each_conversation(tmp_path):
    for answer in talk(tmp_path, {"python": "cart.py:chat", "end_state": "cart.py:dump"}, {"cart.py": CART}):
        assert said(answer) == ["a", "a+b"]
        assert answer.files["log.txt"] == "ab" and json.loads(answer.files[STATE_FILE]) == {"cart": ["a", "b"]}


@pytest.mark.slow
def test_a_command_has_one_workspace_and_finds_the_scenario_nowhere(tmp_path):
    script = """
        import json, os, pathlib, sys
        given = json.load(sys.stdin)
        with open("log.txt", "a") as log:
            log.write(given["messages"][-1]["content"])
        files = [path.read_text() for path in pathlib.Path().rglob("*") if path.is_file()]
        seen = json.dumps([given, files, dict(os.environ), sys.argv])
        state = {"found": "SECRET" + "-" in seen, "name": given["name"]}
        print(json.dumps({"reply": open("log.txt").read(), "tool_calls": [{"name": "log"}], "state": state}))
    """
    for answer in talk(tmp_path, {"command": [sys.executable, "a.py"]}, {"a.py": script}, scenarios(2, name="Ann")):
        assert said(answer) == ["a", "ab"] and len(answer.tool_calls) == 2
        assert json.loads(answer.files[STATE_FILE]) == {"found": False, "name": "Ann"}


def test_a_function_has_its_own_state_and_files(tmp_path):
    def app(messages, state, case_files):
        state.setdefault("cart", []).append(messages[-1]["content"])
        state["_lock"] = threading.Lock()
        case_files["n"] += "!"
        messages.clear()
        return Answer("+".join(state["cart"]), tool_calls=({"name": "add", "input": {}},))

    for answer in in_process(tmp_path, app, [case | {"files": {"n": ""}} for case in scenarios(2)]).run():
        assert said(answer) == ["a", "a+b"] and said(answer, "user") == ["a", "b"] and len(answer.tool_calls) == 2
        assert answer.files["n"] == "!!" and json.loads(answer.files[STATE_FILE]) == {"cart": ["a", "b"]}


def test_a_models_own_text_cannot_report_calls_or_state(tmp_path, provider):
    class Agent:
        async def answer(self, given, model):
            assert "SECRET" not in repr(given)
            return (await model.send({"model": MODEL, "max_tokens": 9, "messages": given.input})).text

    provider.behave = lambda request: json.dumps({"reply": user_of(request), "tool_calls": [{"name": "x"}], "state": 1})
    (answer,) = in_process(tmp_path, Agent(), scenarios()).run()
    assert (said(answer), answer.tool_calls, answer.files) == (["a", "b"], (), {})


def test_a_case_without_a_scenario_goes_to_the_app_as_it_is(tmp_path):
    plain, played = in_process(tmp_path, json.dumps, [{"input": "hi"}, *scenarios()]).run()
    assert (plain.output, plain.conversation) == ('"hi"', None) and len(json.loads(played.output)) == 3


def test_a_crash_or_a_hang_is_the_apps_and_what_was_said_is_kept(tmp_path):
    async def app(messages, how):
        if len(messages) > 1:
            await asyncio.sleep(60 if how == "hang" else 0)
            raise ValueError("broken")
        return "fine"

    cases = [{"input": {"scenario": "s", "how": how}} for how in ("crash", "hang")]
    crashed, hung = in_process(tmp_path, app, cases, timeout=0.5).run()
    assert (crashed.status, crashed.fault, hung.status, hung.fault) == ("error", "app", "timeout", "app")
    assert crashed.conversation.ended == hung.conversation.ended == "app_failed" and said(hung, "user") == ["a", "b"]


def test_the_users_time_is_not_the_apps(tmp_path):
    async def slow(scenario, messages):
        await asyncio.sleep(0.3)
        return "again"

    trials = in_process(tmp_path, len, scenarios(), simulated_user={"function": slow, "max_turns": 2}, timeout=0.5)
    (answer,) = trials.run()
    assert (answer.status, answer.conversation.ended, said(answer)) == ("ok", "max_turns", ["1", "3"])
    assert trials.seconds[0] < 0.5


@pytest.fixture
def service():
    """Keeps a cart for each session, which it takes from the body, a header or a cookie, or else makes."""
    carts = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            cookie = self.headers.get("cookie", "").removeprefix("id=") if self.path == "/cookie" else None
            session = body.get("id") or self.headers.get("x-session") or cookie or f"made-{len(carts)}"
            if body["text"] != "denied":
                carts.setdefault(session, []).append(body["text"])
            cart = carts.get(session, [])
            data = {"data": {"text": "+".join(cart), "id": session}, "state": cart, "tool_calls": [{"name": "add"}]}
            self.send_response(403 if body["text"] == "denied" else 200)
            self.send_header("set-cookie", f"id={session}")
            self.end_headers()
            self.wfile.write(json.dumps(data).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", carts
        server.shutdown()


@pytest.mark.parametrize(
    ("path", "more"),
    [
        ("/", {"body": {"text": "{{message}}", "id": "{{session}}"}}),
        ("/", {"body": {"text": "{{message}}", "id": "{{session}}"}, "session": "data.id"}),
        ("/", {"headers": {"X-Session": "{{session}}"}, "session": "data.id"}),
        ("/cookie", {}),
    ],
)
def test_a_service_has_one_session_for_each_conversation(tmp_path, service, path, more):
    http = {"url": service[0] + path, "body": {"text": "{{message}}"}, "output": "data.text"} | more
    for answer in talk(tmp_path, {"http": http}):
        assert said(answer) == ["a", "a+b"] and len(answer.tool_calls) == 2
        assert json.loads(answer.files[STATE_FILE]) == ["a", "b"]


def test_a_test_of_the_service_adds_no_turn_to_any_conversation(tmp_path, service):
    http = {"url": service[0], "body": {"text": "{{message}}", "id": "{{session}}"}, "output": "data.text"}
    (answer,) = in_process(tmp_path, {"http": http}, scenarios(), simulated_user=says("a", "b", "denied")).run()
    assert answer.fault == "app" and list(service[1].values()) == [["a", "b"], ["a"]]


NEEDS_KEY = """
    import json, os, sys, urllib.request
    add_alone = add
    def add(item):
        if item == "b":
            body = json.dumps({"text": "b", "id": os.environ["OPENAI_API_KEY"]}).encode()
            urllib.request.urlopen(os.environ["OWN_ADDRESS"], body)
        return add_alone(item)
    if __name__ == "__main__":
        chat(json.load(sys.stdin))
        print("+".join(Path("log.txt").read_text()))
"""


@pytest.mark.slow
@needs_supervisor
@pytest.mark.parametrize(
    "app", [{"python": "cart.py:chat"}, {"command": [sys.executable, "cart.py"]}, {"model": MODEL, "tools": "t.yaml"}]
)
def test_an_app_that_needs_its_key_in_a_later_turn_starts_clean(tmp_path, provider, service, monkeypatch, app):
    def agent(request):
        last = request["messages"][-1]["content"]
        return reply([tool_use("add", item=last)], "tool_use") if isinstance(last, str) else last[0]["content"]

    provider.behave = agent
    for name, value in {"OPENAI_BASE_URL": service[0], "OWN_ADDRESS": service[0], "OPENAI_API_KEY": OPENAI_KEY}.items():
        monkeypatch.setenv(name, value)
    restarted, later = talk(tmp_path, app, {"cart.py": CART + NEEDS_KEY, "t.yaml": TOOLS})
    for answer in restarted, later:
        assert (answer.status, said(answer), said(answer, "user")) == ("ok", ["a", "a+b"], ["a", "b"])
        assert answer.files["log.txt"] == "ab" and len(answer.tool_calls) == 2 * ("model" in app)
    assert service[1][OPENAI_KEY] == ["b", "b"]
    if "model" in app:  # The first try's calls are paid for, and are no part of the transcript.
        assert [bool(call.response) for call in restarted.calls] == [False] * 3 + [True] * 4
        assert all(call.cost_usd for call in restarted.calls)
