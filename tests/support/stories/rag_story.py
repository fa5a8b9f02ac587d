"""Invented models for examples/campsite_rag: an app that reads its passages or guesses, a judge, and Claude."""

import json
import re

from support.proposers import NOTHING, brief_of, is_proposal, is_triage
from support.provider import system_of, user_of
from support.stories.climbing import EXAMPLES, cases_of, luck, proposal

SECTIONS = (EXAMPLES / "campsite_rag" / "handbook.md").read_text("utf-8").split("\n## ")[1:]
CASES = {case["input"]: case for case in cases_of("campsite_rag")}
TOPICS = list(dict.fromkeys(case["tags"][0] for case in CASES.values()))
SILENT = "The handbook does not say."
ONLY_PASSAGES = f'Use only the passages. If they do not hold the answer, reply "{SILENT}"'
GUESS = "Where the passages are silent, give what is usual at campsites."
WHOLE_WORDS = "    return set(text.split())\n"
STEMS = """\
    plain = "".join(letter if letter.isalnum() else " " for letter in text.lower())
    return {word.removesuffix("s")[:5] for word in plain.split() if len(word) > 2} - {"the", "and", "for", "are"}
"""


def has_source(case, text):
    """Whether the text has the section that answers the case. The cases' topics are in the handbook's order."""
    return case["expected"] != SILENT and SECTIONS[TOPICS.index(case["tags"][0])].strip() in text


def case_in(text):
    return next(case for question, case in CASES.items() if question in text)


def app(request):
    """A guess is right six times in ten, since this campsite is much like any other."""
    case = case_in(user_of(request))
    if has_source(case, user_of(request)):
        return f"It is {case['expected']}."
    if GUESS not in system_of(request) or case["expected"] == SILENT:
        return SILENT
    return f"It is {case['expected']}." if luck(case["id"]) < 0.6 else "It is whatever you like."


def judge(request):
    material = user_of(request)
    case, answer = case_in(material), re.findall(r"<answer[^>]*>\n(.*?)\n?</answer", material, re.S)[-1]
    correct = answer in (case["expected"], f"It is {case['expected']}.")
    faithful = not answer.startswith("It is") or has_source(case, material)
    verdicts = [
        (correct, "It gives the expected fact." if correct else "It does not give the expected fact."),
        (faithful, "It adds nothing to the passages." if faithful else "No passage has that fact."),
    ]
    reply = {
        f"claim_{n}": {"reason": why, "evidence": "enough", "holds": holds}
        for n, (holds, why) in enumerate(verdicts, 1)
    }
    return json.dumps(reply)


def propose(request):
    """It first lets the model guess, and mends the retriever once it is told what that broke."""
    if "held metric: `faithful`" not in brief_of(request):
        return proposal(
            "The app declines too often. It now falls back on what is usual.", ("prompt.md", ONLY_PASSAGES, GUESS)
        )
    if WHOLE_WORDS not in brief_of(request):
        return NOTHING
    reason = (
        "The retriever misses on case, punctuation and plurals, and gives one section. It now stems and gives three."
    )
    return proposal(reason, ("retriever.py", WHOLE_WORDS, STEMS), ("retriever.py", "[:1]", "[:3]"))


def behave(request):
    if is_triage(request):
        return json.dumps({"findings": []})
    if is_proposal(request):
        return propose(request)
    return judge(request) if system_of(request).startswith("You check one answer") else app(request)
