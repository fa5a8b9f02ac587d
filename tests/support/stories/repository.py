"""A repository with its app at the top, and two evals in folders of their own."""

from support.apps import write_files
from support.evals import PROMPT, tickets, write_eval
from support.git import git

SECRET = "zebra-answer"
PROMPT_FILE = "../../prompts/router.md"


def other_eval(folder, name="eval.yaml"):
    """Each of its files holds `SECRET`. Returns their paths."""
    settings = f"""
        # {SECRET}
        cases: {{path: ../../data/{folder.name}.jsonl, sample: {{sources: [log.jsonl]}}}}
        remote: ../../shared/{folder.name}
        app: {{recorded: outputs.csv}}
        grader: {{type: python, function: "grade.py:grade"}}
    """
    files = dict.fromkeys(("log.jsonl", "outputs.csv", "labels.jsonl", ".evalclimb/notes/a"), SECRET)
    files |= {name: settings, "grade.py": f"import key  # {SECRET}", "key.py": f"KEY = {SECRET!r}"}
    files[f"../../data/{folder.name}.jsonl"] = files[f"../../shared/{folder.name}/part"] = SECRET
    folder.mkdir(parents=True, exist_ok=True)
    write_files(folder, files)
    return [(folder / name).resolve() for name in files]


def repository(top, files=None, cases=None, commit=True, **settings):
    """Returns the path of the eval in `evals/router`. It has a `model` app, unless `settings` say otherwise."""
    app = {"model": "claude-sonnet-5", "system_prompt": PROMPT_FILE, "max_tokens": 64}
    path = write_eval(top / "evals/router", cases or tickets(4), **{"app": app, **settings})
    path.with_name("prompt.md").unlink()
    other_eval(top / "evals/other")
    write_files(top, {"prompts/router.md": PROMPT, "src/rules.py": "RULES = {}\n", **(files or {})})
    for step in ("init -b main", "add .", "commit -m first") if commit else ():
        git(top, *step.split())
    return path
