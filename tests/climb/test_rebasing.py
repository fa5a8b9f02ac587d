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
        ("a\n", "a\n", None, None),
    ],
)
def test_edits_of_different_passages_are_both_made(base, kept, own, both):
    assert merged(base, kept, own) == both


@pytest.mark.parametrize(
    ("base", "kept", "own", "name"),
    [
        ("Be brief.\n", "Be terse.\n", "Be wordy.\n", "prompt.md"),
        ("x = f(a, b)\n", "x = f(A, b)\n", "x = f(a, B)\n", "app.py"),
        ("a\n", None, "b\n", "prompt.md"),
        (None, "a\n", "b\n", "new.md"),
    ],
)
def test_edits_of_the_same_passage_are_refused(base, kept, own, name):
    with pytest.raises(Rejected, match=f"same passage of {name}"):
        merged(base, kept, own, name)


def test_settings_are_joined_unless_both_changed_one():
    parent, short, low, high = (
        Variant({}, ApiSettings(**api), "") for api in ({}, {"max_tokens": 9}, {"effort": "low"}, {"effort": "high"})
    )
    assert rebased(parent, low, short).api == ApiSettings(max_tokens=9, effort="low")
    with pytest.raises(Rejected, match="setting `effort`"):
        rebased(parent, low, high)
