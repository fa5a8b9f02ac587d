"""Families of near-duplicates, of any size and in any wrapping, and how the split treats them."""

import random
from collections import Counter

import pytest

from evalclimb.climb.search.design import Design, Rules
from evalclimb.climb.split import assign, clusters
from evalclimb.core.records import Attachment, Case
from evalclimb.datasets.similar import near_duplicates

GREETINGS = ["", "Hi,", "Hello there,", "Hey", "Morning,", "Folks,", "Dear support team,", "Good afternoon."]
ENDINGS = ["", "Thanks", "Thanks, {}", "\n\nBest regards,\n{} Reed\nAcme Ltd", "- {}", "Sent from my phone"]
WRAPPINGS = {
    "plain": lambda text: text,
    "template": lambda text: f"Choose the right queue for this message.\nMessage: {text}\nAnswer with its name only.",
    "conversation": lambda text: [
        {"role": "assistant", "content": "How can I help?"},
        {"role": "user", "content": text},
    ],
    "object": lambda text: {"channel": "email", "body": text},
}


def sentence(rng, words):
    return " ".join("".join(rng.choices("bcdfgklmnprstaeiou", k=6)) for _ in range(words)) + "?"


def courteous(rng, text):
    name = "".join(rng.choices("abcdefgh", k=5)).title()
    return f"{rng.choice(GREETINGS)} {text} {rng.choice(ENDINGS).format(name)}".strip()


def mistyped(rng, text):
    at = rng.randrange(len(text) - 2)
    slips = text[at + 1 : at + 2], text[at + 1] + text[at], "e" + text[at + 1], text[at] + "e" + text[at + 1]
    return text[:at] + rng.choice(slips) + text[at + 2 :]


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize("vary", [courteous, mistyped])
@pytest.mark.parametrize(("families", "wordings", "words"), [(20, 6, 4), (4, 50, 9), (1, 500, 14)])
def test_each_family_is_one_cluster(wrapping, vary, families, wordings, words):
    rng = random.Random(0)
    questions = [sentence(rng, words) for _ in range(families + 20)]
    texts = [(n, text) for n, text in enumerate(questions)]
    texts += [(n, vary(rng, questions[n])) for n in range(families) for _ in range(wordings - 1)]
    assert clusters([Case(id="", input=WRAPPINGS[wrapping](text)) for _, text in texts]) == [n for n, _ in texts]


def test_many_wordings_that_each_swap_a_word_are_one_cluster():
    rng = random.Random(0)
    questions = [sentence(rng, 14) for _ in range(20)]
    texts = [f"order {rng.randrange(10**6)} {question}" for _ in range(30) for question in questions]
    assert near_duplicates(texts) == list(range(20)) * 30


@pytest.mark.parametrize(("documents", "each"), [(1, 40), (30, 2), (20, 12)])
def test_questions_on_one_document_stay_apart_and_their_wordings_do_not(documents, each):
    rng = random.Random(0)
    texts = [
        f"{text}\n{sentence(rng, 6)}" for text in (sentence(rng, 150) for _ in range(documents)) for _ in range(each)
    ]
    again = [f"{text[:-1]} today?" for text in texts[:10]] if documents > 1 else []
    assert near_duplicates(texts + again) == [*range(len(texts)), *range(len(again))]


def test_one_question_on_different_pictures_is_no_duplicate():
    cases = [Case(id="", input="What is on this receipt?", attachments=(Attachment("a.png", "", d),)) for d in "aba"]
    assert clusters(cases) == [0, 1, 0]


def family_cases(families, wordings):
    rng = random.Random(0)
    return [
        Case(id=f"{n}-{k}", input=f"{GREETINGS[k % 8]} {question} Thanks, Name{k}")
        for n, question in enumerate(sentence(rng, 10) for _ in range(families))
        for k in range(wordings)
    ]


def test_a_stored_split_that_cuts_through_families_ends_with_each_on_its_most_exposed_side():
    cases, order = family_cases(60, 6), ["train", "test", "sealed"]
    stored = random.Random(0).choices(order, [1, 1, 8], k=len(cases))
    sides = assign(cases, {case.input_key: side for case, side in zip(cases, stored, strict=True)}, 0)
    assert sides == [min(stored[n - n % 6 : n - n % 6 + 6], key=order.index) for n in range(len(cases))]


def test_one_huge_family_goes_to_train_and_leaves_the_verdict_its_power():
    cases = [*family_cases(1, 200), *(Case(id=str(n), input=f"ticket {n}") for n in range(100))]
    sides = assign(cases, {}, 0)
    assert set(sides[:200]) == {"train"} and Counter(sides[200:]) == {"train": 20, "test": 30, "sealed": 50}
    assert Design(cases, sides, Rules()).largest == 1
