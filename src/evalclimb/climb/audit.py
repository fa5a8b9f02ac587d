"""What can be seen of an eval's faults from its cases alone."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from evalclimb.climb.pasting import PasteFinder
from evalclimb.core.records import Case, Split, Variant
from evalclimb.core.results import Check
from evalclimb.core.text import as_text, plural
from evalclimb.datasets.similar import near_duplicates

_FEW_CASES, _MOST_NAMED = 30, 5


def audit_cases(cases: Sequence[Case], variant: Variant) -> list[Check]:
    warnings = [Check(name=name, status="warn", message=message) for name, message in _faults(cases, variant)]
    clean = "No duplicate, conflicting or lopsided cases, and none is quoted in the app's files."
    return warnings or [Check(name="cases", status="pass", message=clean)]


def _faults(cases: Sequence[Case], variant: Variant) -> Iterator[tuple[str, str]]:
    if len(cases) < _FEW_CASES:
        yield "size", f"With {plural(len(cases), 'case')}, only a very large change will show above the noise."
    texts = [as_text([case.input, dict(case.files)] if case.files else case.input) for case in cases]
    same = defaultdict[str, list[Case]](list)
    for case, text in zip(cases, texts, strict=True):
        same[text].append(case)
    if clashes := [group for group in same.values() if len({as_text(case.expected) for case in group}) > 1]:
        names = " and ".join(case.id for case in clashes[0][:2])
        yield "conflicts", f"{plural(len(clashes), 'input')} appear with different answers, such as {names}. Keep one."
    if repeats := [(cases[n], cases[first]) for n, first in enumerate(near_duplicates(texts)) if n != first]:
        named = ", ".join(f"{case.id} is like {first.id}" for case, first in repeats[:_MOST_NAMED])
        named += ", and more" * (len(repeats) > _MOST_NAMED)
        yield (
            "duplicates",
            f"Cases that repeat or nearly repeat another: {len(repeats)} ({named}). They add cost and little evidence.",
        )
    answers = Counter(as_text(case.expected) for case in cases if case.expected is not None)
    for answer, count in answers.most_common(1):
        if len(cases) >= 10 and count > 0.7 * len(cases):
            yield "balance", f"Always answering `{answer[:40]}` would score {count / len(cases):.0%}. Add other cases."
    held_out: list[Split] = ["test"] * len(cases)
    if variant.files and (paste := PasteFinder(cases, held_out).find([], variant.files.values())):
        yield "leak", f"The app's files quote the {paste.part} of case {paste.case.id}, which flatters the score."
