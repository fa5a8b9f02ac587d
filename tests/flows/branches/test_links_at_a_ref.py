"""A link that was pointed elsewhere leads where it did at the ref."""

import pytest

from evalclimb.flows import verdict
from support.evals import MODEL, PROMPT, TOPICS, router, tickets, write_eval
from support.git import commit, write

pytestmark = pytest.mark.slow

ROUTE = """def route(text):
    rules = [line.split(" -> ") for line in open("{}").read().splitlines()[1:]]
    return next((queue for word, queue in rules if word in text.split()), "other")
"""


@pytest.mark.parametrize("kind", ["model", "python"])
@pytest.mark.parametrize(("target", "name"), [("{}/prompt.md", "current"), ("{}", "current/prompt.md")])
def test_each_side_follows_its_own_link(tmp_path, provider, kind, target, name):
    provider.behave = router
    app = {"model": MODEL, "system_prompt": name} if kind == "model" else {"python": "app.py:route"}
    path, rules = write_eval(tmp_path, tickets(30), app=app), [f"{word} -> {queue}\n" for word, queue in TOPICS.items()]
    write(tmp_path, {"v1/prompt.md": "".join([PROMPT, *rules[:2]]), "v2/prompt.md": "".join([PROMPT, *rules])})
    write(tmp_path, {"app.py": ROUTE.format(name)})
    (tmp_path / "current").symlink_to(target.format("v1"))
    commit(tmp_path)
    (tmp_path / "current").unlink()
    (tmp_path / "current").symlink_to(target.format("v2"))
    result = verdict(path, "main")
    assert (result.verdict, result.details.final.mean) == ("merge", 1) and 0.2 < result.details.baseline.mean < 0.6
