"""A project with a run of every kind that compares two versions, made by the real flows on an invented router."""

from types import SimpleNamespace

from evalclimb.flows import baseline, compare, hillclimb, ladder, nightly, verdict
from support.evals import MODEL, TOPICS, tickets, write_eval
from support.git import commit, git
from support.proposers import append, scripted
from support.provider import user_of

WEAK, STRONG = "claude-haiku-5-5", "claude-opus-5-6"
GOOD_AND_BAD = "parcel -> shipping\ncrash -> bugs\nurgent -> billing\n"
"""It mends two topics, and breaks the urgent tickets about passwords."""


def cases(count=200):
    """Tickets tagged by topic. Most of those about passwords are urgent."""
    made = tickets(count)
    for number, case in enumerate(made):
        urgent = case["expected"] == "account" and number % 20 != 1
        case["input"] += " urgent" * urgent
        case["tags"] = [case["expected"], *["urgent"] * urgent]
    return made


def knowing(*unknown):
    """An app that routes every topic but these."""

    def behave(request):
        topic = next(word for word in user_of(request).split() if word in TOPICS)
        return "other" if topic in unknown else TOPICS[topic]

    return behave


def build(folder, provider):
    """Returns the eval's `path` and each run's result."""
    made = SimpleNamespace()
    made.path = path = write_eval(folder, cases(), repeats=2, name="router", hillclimb={"rounds": 2})
    commit(folder)
    provider.behave = scripted(append("invoice -> bugs\n"), append(GOOD_AND_BAD), append("refund -> returns\n"))
    made.before = baseline(path)
    made.first_climb = hillclimb(path)
    made.climb = hillclimb(path, continued=True)
    made.standing = hillclimb(path, continued=True)
    git(folder, "checkout", "-b", "rules")
    made.verdict = verdict(path, "main")
    write_eval(folder, cases(), (folder / "prompt.md").read_text(), repeats=2, name="router")
    path.write_text(path.read_text().replace(MODEL, STRONG))
    commit(folder)
    made.after = baseline(path)
    made.comparison = compare(path, made.before.run_id, made.after.run_id)
    made.nights = []
    for behave in (knowing(), knowing("parcel"), knowing("parcel"), knowing(), knowing("parcel")):
        provider.behave = behave
        made.nights.append(nightly(path))
    by_model = {WEAK: knowing("refund"), STRONG: knowing("crash", "refund")}
    provider.behave = lambda request: by_model[request["model"]](request)
    made.ladder = ladder(path, [WEAK, STRONG], ["low", "high"])
    return made
