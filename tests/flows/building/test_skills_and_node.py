"""`build-eval` on a skill, and on Node and TypeScript apps."""

import json
import subprocess

import pytest
import yaml

from evalclimb.apps.discovery import node
from evalclimb.apps.discovery.project import Project
from evalclimb.core.building import Answers
from evalclimb.flows import build_eval, check
from support.apps import tool_use, write_files
from support.evals import tickets
from support.provider import reply, user_of

SKILL = "---\nname: parcels\ndescription: Use for parcels.\n---\nTrack it.\n"


@pytest.mark.parametrize(
    ("code", "found"),
    [
        ("export async function route(text: string, n = 1): Promise<string> {}", [("route", "text")]),
        ("export const ask = async ({ a, b }: Props<A, B>, o?: X) => 1", [("ask", "")]),
        ("export const ask = q => q\nexport const limit = 5", [("ask", "q")]),
        ("function a(x) {}\nfunction b(x) {}\nmodule.exports = { a };", [("a", "x")]),
        ("exports.run = async function (messages) {}", [("run", "messages")]),
        ("const go = (x) => x;\nexport default go;", [("default", "x")]),
        ("export function two(req, res) {}\nexport function Button(props) {}\nexport function cn(...all) {}", []),
        ("/*\nexport function old(x) {}\n*/\nexport async function POST(req: Request) {}", [("POST", "req")]),
    ],
)
def test_exported_functions(code, found):
    assert node.exported_functions(code) == found


@pytest.mark.parametrize(
    ("arguments", "given", "printed"),
    [
        (["noisy", "text"], '{"a": 1}', 'string {"a": 1}'),
        (["noisy", "json"], '{"a": 1}', "object [object Object]"),
        (["chat", "messages"], "hi", "hi"),
        (["pieces", "text"], "ab", "abab"),
        (["POST", "request", "mail"], "hi", '{"mail":"hi"}'),
    ],
)
def test_the_caller_prints_the_answer_alone(tmp_path, arguments, given, printed):
    code = """
        exports.noisy = (x) => { console.log("log"); setInterval(() => {}, 1000); return `${typeof x} ${x}`; };
        exports.chat = (all) => ({ type: "message", content: [{ type: "text", text: all[0].content }] });
        exports.pieces = async function* (x) { yield x; yield x; };
        exports.POST = async (request) => Response.json(await request.json());
    """
    write_files(tmp_path, {"app.cjs": code})
    command = ["node", node.CALLER, "app.cjs", *arguments]
    done = subprocess.run(command, cwd=tmp_path, input=given, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, f"{printed}\n")


def test_a_skills_scripts_and_a_projects_tests_are_no_app(tmp_path):
    route = "export function route(text) {}"
    files = {".claude/skills/parcels/SKILL.md": SKILL, ".claude/skills/parcels/run.py": "def run(text): ..."}
    files |= {"kit/skills/a/SKILL.md": SKILL, "kit/skills/a/prompt.md": "x", "kit/skills/a/route.js": route}
    write_files(tmp_path, files | {"src/app.ts": route, "src/app.test.ts": route, "call-app.mjs": "stdin"})
    project = Project(tmp_path)
    assert project.skills == [".claude/skills/parcels/SKILL.md", "kit/skills/a/SKILL.md"]
    assert (project.entry_points(), project.prompts()) == (["src/app.ts:route"], [])


def build(folder, cases):
    write_files(folder, {"cases.jsonl": "".join(json.dumps(case) + "\n" for case in cases)})
    build_eval(folder, Answers(baseline="no"), yes=True)
    return yaml.safe_load((folder / "eval.yaml").read_text())


@pytest.mark.slow
def test_a_node_function_becomes_an_eval(tmp_path):
    code = 'export function route(text) { return readFileSync(new URL("./prompt.md", import.meta.url), "utf8"); }'
    files = {"src/app.mjs": f'import {{ readFileSync }} from "node:fs";\n{code}', "src/prompt.md": "billing"}
    write_files(tmp_path, files | {".git/HEAD": ""})
    settings = build(folder := tmp_path / "evals" / "router", tickets(5))
    assert settings["app"] == {"command": ["node", "call-app.mjs", "../../src/app.mjs", "route", "text"]}
    assert settings["hillclimb"] == {"editable": ["../../src/prompt.md"]} and check(folder).cases == 5


@pytest.mark.slow
def test_without_claude_code_a_skill_runs_on_a_model(tmp_path, provider, monkeypatch):
    monkeypatch.setattr("evalclimb.tasks.interview.other_apps.installed_program", lambda: None)
    provider.behave = lambda request: (
        reply([tool_use("skill", name="parcels")], "tool_use") if "invoice" in user_of(request) else "No."
    )
    write_files(tmp_path, {"skills/parcels/SKILL.md": SKILL})
    cases = [case | {"expected": "parcels" if "parcel" in case["input"] else "none"} for case in tickets(5)]
    settings = build(tmp_path, cases)
    assert settings["app"] == {"model": "claude-sonnet-5", "skills": ["skills/parcels"]}
    assert settings["grader"] == {"type": "tool_call", "only": ["parcels"]}
    assert settings["hillclimb"] == {"editable": ["skills/parcels/SKILL.md"]}
