import itertools
import random

import pytest

from evalclimb.climb.audit import audit_cases
from evalclimb.core.records import Case, Variant
from evalclimb.core.settings.app import ApiSettings
from evalclimb.datasets import similar, wording
from evalclimb.datasets.similar import near_duplicates

TICKET = "My teal kettle hums loudly on rainy days and I would like to send it back"
OTHERS = ["Where is the parcel that I ordered last week?", "You charged my card twice for one order."]


@pytest.mark.parametrize(
    "copy",
    [
        TICKET,
        f"  {TICKET.upper()}!! ",
        TICKET.replace("loudly", "luodly"),
        f"Hi there, {TICKET}. Thanks",
        TICKET.replace("teal ", ""),
    ],
)
def test_a_copy_joins_the_first_of_its_kind(copy):
    assert near_duplicates([TICKET, *OTHERS, copy]) == [0, 1, 2, 0]


def test_text_without_spaces():
    text = "我上周订购的蓝色水壶到现在还没有送到请帮我查一下"
    assert near_duplicates([text, "我想更改账户的密码", text + "谢谢"]) == [0, 1, 0]


PREAMBLE = " ".join(f"rule{i}" for i in range(200))
SLOTS = ["red", "blue", "old", "new"], ["kettle", "lamp", "desk", "fan", "clock"], ["broke", "hums", "leaks", "is late"]


@pytest.mark.parametrize(
    "texts",
    [
        [f"ticket {i}: I was charged twice for my order and want a refund" for i in range(40)],
        [f"{PREAMBLE} question {i} about topic{i % 7}" for i in range(40)],
        [f"{PREAMBLE} {tail}" for tail in (TICKET, *OTHERS)],
        ["Hello, my {} {} {} since Monday".format(*slots) for slots in itertools.product(*SLOTS)],
        ["ticket 17: my card was declined at the shop today", "ticket 18: my parcel was lost at the shop today"],
        ["What is 17 + 25?", "What is 17 - 25?", "What is 17 + 26?"],
        ["", "?", "👍", "👎"],
        [],
    ],
)
def test_distinct_texts_stay_apart(texts):
    assert near_duplicates(texts) == list(range(len(texts)))


def test_planted_copies_are_found_among_many_templated_texts():
    rng = random.Random(0)
    texts = [f"{PREAMBLE[:200]} " + " ".join(f"w{rng.randrange(500)}" for _ in range(15)) for _ in range(2000)]
    assert near_duplicates(texts + [f"{text} thanks" for text in texts[:50]]) == [*range(2000), *range(50)]


def test_the_search_by_cues_misses_no_courtesy():
    pieces = [*'\n:">< ,!-—İx', "Hi", "Hello team", "Thanks", "Best", "KİND regards", "ſincerely", "PLS", "--", ". "]
    pieces += ["Bob", "a b c d", "many ", "你好", "谢谢", "sent from my"]
    rng = random.Random(0)
    for text in ("".join(rng.choices(pieces, k=rng.randrange(9))) for _ in range(5000)):
        assert wording._without_courtesies(text) == wording._COURTESY.sub(" ", text)


def test_the_same_texts_are_searched_once(monkeypatch):
    near_duplicates([TICKET, *OTHERS, TICKET]).clear()
    with monkeypatch.context() as patch:
        patch.setattr(similar, "_clusters", None)
        assert near_duplicates([TICKET, *OTHERS, TICKET]) == [0, 1, 2, 0]
    assert near_duplicates([TICKET, TICKET, *OTHERS]) == [0, 0, 2, 3]


def test_an_input_that_begins_or_ends_another_needs_four_words():
    assert near_duplicates(["10 minute timer", "i need a 10 minute timer", *OTHERS])[:2] == [0, 1]
    assert near_duplicates(["a 10 minute timer", "i need a 10 minute timer", *OTHERS])[:2] == [0, 0]


def test_the_audit_names_the_near_duplicates():
    cases = [Case(id=f"c{n}", input=text) for n, text in enumerate([TICKET, *OTHERS, f"{TICKET} Thanks"])]
    said = {check.name: check.message for check in audit_cases(cases, Variant({}, ApiSettings(), ""))}
    assert "1 (c3 is like c0)" in said["duplicates"]
