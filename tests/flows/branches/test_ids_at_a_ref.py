"""Tries are counted by the id of the ref's app, so that id goes by the app's content."""

from evalclimb.against import comparing
from evalclimb.apps import freeze
from evalclimb.loading import load_eval
from support.evals import tickets, write_eval
from support.git import commit, git, write


def test_the_id_changes_only_with_the_refs_app(tmp_path):
    def id_of_main(edit):
        write(tmp_path, {"rules.txt": edit})
        with comparing(freeze(load_eval(path)), "main") as sides:
            git(tmp_path, "checkout", "rules.txt")
            return sides.old.id

    app = {"python": "app.py:route", "ignore": ["docs/"]}
    path = write_eval(tmp_path, tickets(3), app=app)
    write(tmp_path, {"app.py": "def route(text):\n    return text\n", "rules.txt": "old"})
    commit(tmp_path)
    first = id_of_main("mine")
    git(tmp_path, "commit", "--allow-empty", "-m", "Nothing")
    assert id_of_main("another") == first
    write_eval(tmp_path, tickets(4), app=app, budget_usd=3)
    write(tmp_path, {"docs/notes.md": "No part of the app."})
    commit(tmp_path)
    assert id_of_main("mine") == first
    write(tmp_path, {"rules.txt": "new"})
    commit(tmp_path)
    assert id_of_main("mine") != first
