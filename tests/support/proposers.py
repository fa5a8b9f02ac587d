"""An invented Claude that proposes and triages from a script, behind the loopback server."""

import json
import re

from support.evals import router
from support.provider import system_of, text_of

PROPOSER = "claude-opus-5-5"


def brief_of(request):
    return text_of(request["messages"][0]["content"])


def section(request, tag):
    """The text inside the first such tag of a proposer's or triage request."""
    return re.search(rf"<{tag}\b[^>]*>\n(.*?)\n</{tag}>", brief_of(request), re.S)[1]


def failures(request):
    return [json.loads(line) for line in section(request, "failures").splitlines()]


def rewrite(text, file="prompt.md", rationale="A scripted change."):
    edits = [{"file": file, "find": "", "replace": text}]
    return json.dumps({"causes": [], "rationale": rationale, "edits": edits, "settings": []})


def append(text):
    """A script step that adds to the first editable file. `text` may be a function of the request."""
    return lambda request: rewrite(section(request, "editable_file") + (text(request) if callable(text) else text))


NOTHING = json.dumps({"causes": [], "rationale": "", "edits": [], "settings": []})


def is_triage(request):
    return system_of(request).startswith("You are auditing")


def is_proposal(request):
    return system_of(request).startswith("You are improving")


def scripted(*steps, app=router, triage=lambda request: []):
    """A `behave` function. Step N answers the request that shows N past rounds, so a retry gets the same answer."""

    def behave(request):
        if is_triage(request):
            return json.dumps({"findings": triage(request)})
        if not is_proposal(request):
            return app(request)
        done = brief_of(request).count("<past_round ")
        return steps[done](request) if done < len(steps) else NOTHING

    return behave
