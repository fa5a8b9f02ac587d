import asyncio
import json
import random
from collections import Counter

import pytest

from evalclimb.core.errors import BadInput
from evalclimb.core.settings.cases import SampleSettings
from evalclimb.datasets.candidates import Candidate
from evalclimb.datasets.draft import Draft, mix, warnings
from evalclimb.datasets.revising import revise
from evalclimb.datasets.sources import sample_sources
from evalclimb.synthesis import synthesize
from support.grading import Judge


def sentence(n):
    rng = random.Random(n)
    return " ".join("".join(rng.choices("abcdefghijklmnop", k=6)) for _ in range(7))


def traffic(count, **fields):
    shares = ["billing"] * 6 + ["shipping"] * 3 + ["returns"]
    return [{"ts": n, "input": sentence(n), "output": shares[n % 10], **fields} for n in range(count)]


@pytest.fixture
def sample(tmp_path):
    def run(*files, size=50, **options):
        for number, records in enumerate(files):
            (tmp_path / f"{number}.jsonl").write_text("\n".join(map(json.dumps, records)))
        sources = [f"{number}.jsonl" for number in range(len(files))]
        return sample_sources(SampleSettings(sources=sources, size=size, **options), tmp_path)

    return run


def inputs(draft):
    return {one.input for one in draft.kept}


def test_the_sample_has_productions_mix_and_its_rare_tags(sample):
    log = [*traffic(5000), {"ts": 0, "input": "subpoena", "output": "billing", "tags": ["legal"]}]
    draft = sample(log)
    counts = Counter(one.suggested for one in draft.kept)
    assert len(inputs(draft)) == 50 and "subpoena" in inputs(draft)
    assert all(abs(counts[name] - due) <= 1 for name, due in [("billing", 30), ("shipping", 15), ("returns", 5)])
    shown = {share.value: (round(share.production, 2), cases) for share, cases in mix(draft)}
    assert shown["shipping"] == (0.3, counts["shipping"])


def test_the_sample_ignores_order_and_outcome_and_outlasts_growth(sample):
    log = traffic(1000)
    first = inputs(sample(log))
    assert inputs(sample([record | {"passed": record["ts"] % 3 > 0} for record in reversed(log)])) == first
    assert len(inputs(sample(traffic(1100))) & first) >= 40


def test_duplicates_go_but_a_shared_template_makes_none(sample):
    same = ["Mail me at a@example.com", "mail me at  A@example.com", "Mail me at b@example.com!"]
    draft = sample([{"ts": 1, "input": text} for text in same])
    assert (len(draft.kept), draft.duplicates) == (1, 2)
    pairs = [("Cancel it.", "yes"), ("cancel it!", "yes"), ("Cancel it?", "no")]
    assert sorted(one.expected for one in sample([{"input": a, "expected": b} for a, b in pairs]).kept) == ["no", "yes"]
    wrapper = " ".join(map(sentence, range(100, 130)))
    assert len(sample([{"ts": 1, "input": f"{wrapper}\n{sentence(n)}"} for n in range(20)]).kept) == 20


def test_near_duplicates_with_an_answer_stay_when_there_is_room_for_all(sample):
    texts = [f"Give my money back for that {thing}, it is awful" for thing in ("lamp", "kettle", "router", "camera")]
    cases = [{"input": text, "expected": "refund"} for text in (*texts, sentence(1), sentence(2))]
    assert (len(sample(cases).kept), len(sample(cases, size=5).kept)) == (6, 3)


def test_written_cases_all_stay_and_win_over_their_logged_twins(sample):
    written = [{"input": text, "expected": "x", "why_hard": "tone"} for text in (sentence(1), "Pay it.", "Pay it?")]
    draft = sample(traffic(40), written, size=20)
    assert [one.expected for one in draft.kept if one.input in {w["input"] for w in written}] == ["x"] * 3
    assert len(draft.kept) == 20


def test_nothing_private_is_in_a_draft(sample):
    request = {
        "system": "Escalate to boss@example.com",
        "messages": [{"role": "user", "content": "I am a@example.com"}],
    }
    log = [{"request": request, "response": "Hello a@example.com", "tags": ["a@example.com"]}]
    draft = sample(log)
    assert "example.com" not in draft.model_dump_json()
    assert (draft.kept[0].input, draft.kept[0].suggested) == ("I am [EMAIL_1]", "Hello [EMAIL_1]")
    assert inputs(sample(log, redact=False)) == {"I am a@example.com"}


def test_a_value_that_its_label_gave_away_goes_where_it_stands_bare_too(sample):
    draft = sample([{"input": "close account no. 12345678", "expected": 12345678}, {"input": "is 12345678 open?"}])
    assert "12345678" not in draft.model_dump_json()
    assert [one.expected for one in draft.kept if one.expected] == [95550101]


def test_warnings(sample):
    def names(*files):
        return [check.name for check in warnings(sample(*files))]

    assert names(traffic(60, passed=False)) == ["chosen_by_failure"]
    assert names(traffic(60, expected="other")) == ["chosen_by_failure"]
    assert names(traffic(60)) == names(traffic(60, passed=True)) == ["skews_easy"]
    assert names(traffic(60), [{"input": "x", "why_hard": "terse"}]) == []


def test_review_commands_change_what_is_approved():
    draft = Draft(candidates=[Candidate(text, suggested="logged") for text in "abcd"])
    assert not any("expected" in row or "logged" in row.values() for row in draft.rows)
    line = 'drop 1-2; keep 2; edit 2 "b; it\'s \\"new\\""; expect 3 two words; accept 2 3; add e E; hard 5 terse'
    revised, approved = revise(draft, line)
    assert [(row["input"], row.get("expected")) for row in revised.rows] == [
        ('b; it\'s "new"', "logged"),
        ("c", "two words"),
        ("d", None),
        ("e", "E"),
    ]
    assert not approved and revised.content != draft.content and revised.rows[-1]["why_hard"] == "terse"
    assert revise(Draft.model_validate_json(revised.model_dump_json()), "approve")[0].content == revised.content


@pytest.mark.parametrize(
    "line", ["drop 2", "drop 0", "drop x", "drop", 'add "open', "aprove", "drop 1; approve", "edit 1 ''"]
)
def test_a_bad_command_is_refused(line):
    with pytest.raises(BadInput):
        revise(Draft(candidates=[Candidate("a")]), line)


def test_synthetic_cases_are_marked_new_and_give_their_reasons():
    def case(kind, text, why=""):
        return {"kind": kind, "why_hard": why, "input": text, "expected": "billing"}

    written = [case("typical", "Where is my parcel?"), case("hard", "no reason"), case("hard", "two asks", "mixed")]
    model = Judge({"cases": [*written, case("do_nothing", "thanks, all good", "no request"), "junk"]})
    real = [Candidate("where is my parcel", expected="shipping")]
    new, problems = asyncio.run(synthesize(model, "m", 5, {"prompt.md": "Route it."}, real))
    assert [(one.input, one.tags, one.why_hard, one.expected) for one in new] == [
        ("two asks", ("synthetic", "hard"), "mixed", None),
        ("thanks, all good", ("synthetic", "do-nothing"), "no request", None),
    ]
    assert problems[0].startswith("2 of 5")
    assert all(text in model.requests[0]["messages"][0]["content"] for text in ("Route it.", "where is my parcel"))


def test_a_cut_off_reply_gives_no_cases_and_says_so():
    new, problems = asyncio.run(synthesize(Judge('{"cases": [', "max_tokens"), "m", 30, {}, []))
    assert new == [] and len(problems) == 2
