"""The labels of a draft whose answers come from a fixed set, so that a typo does not become one of them."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

from evalclimb.core.errors import BadInput
from evalclimb.core.json_values import as_list, as_object
from evalclimb.datasets.draft import Draft

_FEWEST_ANSWERS = 6
"""Fewer answers than this do not show whether they recur."""


class NewLabel(BadInput):
    """An expected answer is not one of the labels. Those are case text, so only `detail` names them."""

    def __init__(self, label: str, near: Sequence[str]) -> None:
        meant = f' Did you mean "{near[0]}"?' if near else ""
        advice = "That answer is not one of the labels. If it is a new one, add it first with the command `label`."
        self.label, self.reason = label, f'"{label}" is not one of the labels.{meant}'
        super().__init__(advice, f'{self.reason} To add it: label "{label}"')


def is_short(value: Any) -> bool:
    """Whether a value could be a label: a few words on one line."""
    return isinstance(value, str) and len(value) <= 60 and 0 < len(value.split()) <= 6 and "\n" not in value


def labels_among(answers: Sequence[Any], recur: bool = False) -> set[str]:
    """The labels, if nearly all answers are a few words and they recur. Numbers and structures are no labels."""
    given = [one for one in answers if one is not None]
    short = [one for one in given if is_short(one)]
    worded = sum(bool(re.match(r"[^{\[]*[^\W\d_]", one)) for one in short)
    recur = recur or (len(short) >= _FEWEST_ANSWERS and len(set(short)) <= 0.75 * len(short))
    return set(short) if recur and worded >= 0.8 * len(given) else set()


def label_set(draft: Draft) -> list[str]:
    """The labels to choose from, with those that only the sources have. Empty if the answers are not labels."""
    if draft.labels:
        found = {*draft.labels, *(one.expected for one in draft.candidates if is_short(one.expected))}
    else:
        in_sources = [share.value for share in draft.production if share.facet == "answer"]
        found = labels_among([one.answer for one in draft.candidates], recur=bool(in_sources))
        found |= set(filter(is_short, in_sources if found else ()))
    return sorted(found, key=lambda label: (label.casefold(), label))


def require_known(expected: Any, labels: Sequence[str], only_typos: bool) -> None:
    """Refuse a label that is not in the set or, with `only_typos`, just one that is nearly in it."""
    folded = {label.casefold(): label for label in labels}
    for one in as_list((as_object(expected) or {}).get("any_of")) or [expected]:
        if labels and is_short(one) and one not in labels:
            near = get_close_matches(str(one).strip().casefold(), folded, n=1, cutoff=0.8 if only_typos else 0.6)
            if near or not only_typos:
                raise NewLabel(one, [folded[name] for name in near])
