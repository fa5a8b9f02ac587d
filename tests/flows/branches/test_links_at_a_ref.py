"""A link that was pointed elsewhere leads where it did at the ref."""

import shutil

import pytest

from evalclimb.against import comparing
from evalclimb.apps import freeze
from evalclimb.flows import verdict
from evalclimb.loading import load_eval
from support.evals import MODEL, PROMPT, TOPICS, router, tickets, write_eval
from support.git import commit, write

pytestmark = pytest.mark.slow

ROUTE = """import glob
def route(text):
    rules = [line.split(" -> ") for line in open(*glob.glob("{}")).read().splitlines()[1:]]
    return next((queue for word, queue in rules if word in text.split()), "other")
"""


@pytest.mark.parametrize(
    ("app", "target", "name"),
    [
        ({"model": MODEL, "system_prompt": "current"}, "{0}/{0}.md", ""),
        ({"model": MODEL, "instructions": "current/*.md"}, "{0}", ""),
        ({"python": "app.py:route"}, "{0}/{0}.md", "current"),
        ({"python": "app.py:route"}, "{0}", "current/*.md"),
    ],
)
def test_each_side_follows_its_own_link(tmp_path, provider, app, target, name):
    provider.behave = router
    path, rules = write_eval(tmp_path, tickets(30), app=app), [f"{word} -> {queue}\n" for word, queue in TOPICS.items()]
    write(tmp_path, {"v1/v1.md": "".join([PROMPT, *rules[:2]]), "v2/v2.md": "".join([PROMPT, *rules])})
    write(tmp_path, {"app.py": ROUTE.format(name)})
    (tmp_path / "current").symlink_to(target.format("v1"))
    commit(tmp_path)
    (tmp_path / "current").unlink()
    write(tmp_path, {"v1/v1.md": PROMPT})
    (tmp_path / "current").symlink_to(target.format("v2"))
    result = verdict(path, "main")
    assert (result.verdict, result.details.final.mean) == ("merge", 1) and 0.2 < result.details.baseline.mean < 0.6


def test_a_link_may_have_been_a_folder_or_a_folder_a_link(tmp_path):
    path = write_eval(tmp_path, tickets(2), app={"model": MODEL, "instructions": ["a/*.md", "b/*.md"]})
    write(tmp_path, {"shared/s.md": "shared", "a/own.md": "a's own"})
    (tmp_path / "b").symlink_to("shared")
    commit(tmp_path)
    shutil.rmtree(tmp_path / "a")
    (tmp_path / "b").rename(tmp_path / "a")
    write(tmp_path, {"b/s.md": "b's own", "b/new.md": "new"})
    with comparing(freeze(load_eval(path)), "main") as sides:
        assert sides.old.files == {"a/own.md": "a's own", "b/s.md": "shared"}
        assert sides.new.files == {"a/s.md": "shared", "b/s.md": "b's own", "b/new.md": "new"}
