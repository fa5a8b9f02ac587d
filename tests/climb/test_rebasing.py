import random

import pytest

from evalclimb.climb.patches import Rejected
from evalclimb.climb.rebasing import rebased
from evalclimb.core.records import Variant
from evalclimb.core.settings.app import ApiSettings


def merged(base, kept, own, name="prompt.md"):
    parent, onto, variant = (
        Variant({} if text is None else {name: text}, ApiSettings(), "") for text in (base, kept, own)
    )
    return rebased(parent, variant, onto).files.get(name)


@pytest.mark.parametrize(
    ("base", "kept", "own", "both"),
    [
        ("a\nb\nc\n", "A\nb\nc\n", "a\nb\nC\n", "A\nb\nC\n"),
        ("a\n", "a\nkept\n", "a\nown\n", "a\nkept\nown\n"),
        ("a", "a\nkept", "a\nown", "a\nkept\nown"),
        ("a\r\nb\r\n", "a\r\nb\r\nkept\r\n", "A\r\nb\r\n", "A\r\nb\r\nkept\r\n"),
        ("a\nb\nc\n", "A\nb\nc\n", "A\nb\nC\n", "A\nb\nC\n"),
        ("Be brief. Be kind.\n", "Be very brief. Be kind.\n", "Be brief. Be fair.\n", "Be very brief. Be fair.\n"),
        ("a\n", "a\nkept", "a\nown", "a\nkept\nown"),
        ("a\n\n", "a\nkept\n\n", "a\n\nown\n", "a\nkept\n\nown\n"),
        ("One. Two.\n", "One. Two. Kept.\n", "One. Two. Own.\n", "One. Two. Kept. Own.\n"),
        ("a\n", "a\n", None, None),
    ],
)
def test_edits_of_different_passages_are_both_made(base, kept, own, both):
    assert merged(base, kept, own) == both


@pytest.mark.parametrize(
    ("base", "kept", "own", "name"),
    [
        ("Be brief.\n", "Be terse.\n", "Be wordy.\n", "prompt.md"),
        ("Always refund under $50.\n", "Never refund under $50.\n", "Always refund over $50.\n", "prompt.md"),
        ("x = f(a, b)\n", "x = f(A, b)\n", "x = f(a, B)\n", "app.py"),
        ("a\n", None, "b\n", "prompt.md"),
        (None, "a\n", "b\n", "new.md"),
    ],
)
def test_edits_of_the_same_passage_are_refused(base, kept, own, name):
    with pytest.raises(Rejected, match=f"same passage of {name}"):
        merged(base, kept, own, name)


def test_a_merge_holds_no_line_that_nobody_wrote_and_loses_no_addition():
    rng, accepted = random.Random(0), 0

    def edited(lines, word):
        lines, at = list(lines), rng.randint(0, len(lines))
        lines[at : at + rng.randint(0, 1)] = [word, ""][: rng.randint(1, 2)]
        return lines

    for _ in range(500):
        base = [rng.choice(["", f"line{n}"]) for n in range(rng.randint(0, 5))]
        texts = [
            "\n".join(lines) + rng.choice(["", "\n"]) for lines in (base, edited(base, "kept"), edited(base, "own"))
        ]
        try:
            lines = merged(*texts).splitlines()
        except Rejected:
            continue
        accepted += 1
        assert {"kept", "own"} <= set(lines) <= {*base, "", "kept", "own"}, texts
    assert accepted > 300


def test_settings_are_joined_unless_both_changed_one():
    parent, short, low, high = (
        Variant({}, ApiSettings(**api), "") for api in ({}, {"max_tokens": 9}, {"effort": "low"}, {"effort": "high"})
    )
    assert rebased(parent, low, short).api == ApiSettings(max_tokens=9, effort="low")
    with pytest.raises(Rejected, match="setting `effort`"):
        rebased(parent, low, high)
