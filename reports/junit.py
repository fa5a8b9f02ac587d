"""JUnit XML, for the test tab of a CI system."""

import re
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from evalclimb.core.records import Case, Trial
from evalclimb.core.results import Check, Estimate
from evalclimb.stats.frames import by_case, trial_frame

from .formats import percent
from .views.trials import outcome

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit(
    name: str,
    cases: Sequence[Case],
    results: Sequence[Trial],
    gates: Sequence[Check],
    estimates: Mapping[str, Estimate] | None = None,
) -> str:
    """One suite for the gates and one for the cases. Inputs and answers stay out: CI logs are widely read.

    The `estimates`, such as metrics, become properties of the suite of cases.
    """
    import polars as pl

    root = Element("testsuites", name=name)
    if gates:
        suite = SubElement(root, "testsuite", name=f"{name}.gates")
        for gate in gates:
            test = SubElement(suite, "testcase", classname=f"{name}.gates", name=gate.name, time="0")
            if gate.status == "fail":
                SubElement(test, "failure", message=gate.message)
            else:
                SubElement(test, "system-out").text = gate.message
    suite = SubElement(root, "testsuite", name=f"{name}.cases")
    if estimates:
        _properties(SubElement(suite, "properties"), estimates)
    frame = trial_frame((case.id for case in cases), results)
    rows = by_case(frame, len(cases), trials=pl.col("trial"), score=pl.col("score"), seconds=pl.col("seconds"))
    rows = rows.select("trials", pl.col("score").list.mean(), pl.col("seconds").list.sum())
    for case, (trials, score, seconds) in zip(cases, rows.iter_rows(), strict=True):
        test = SubElement(suite, "testcase", classname=f"{name}.cases", name=case.id, time=f"{seconds or 0:.3f}")
        if trials:
            _conclude(test, [results[int(n)] for n in trials], score)
        else:
            SubElement(test, "skipped", message="Not run")
    for element in (*root, root):
        for total, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            element.set(total, str(sum(1 for _ in element.iter(tag))))
    indent(root)
    # XML 1.0 has no way to write these characters, not even as references.
    text = _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'


def _properties(properties: Element, estimates: Mapping[str, Estimate]) -> None:
    for name, one in estimates.items():
        for field, value in one.model_dump(include=None if one.cases else {"cases"}).items():
            SubElement(properties, "property", name=f"{name}.{field}", value=str(round(value, 6)))


def _conclude(test: Element, trials: Sequence[Trial], score: float | None) -> None:
    if score is None:
        detail = SubElement(test, "error", message="No trial could be scored")
    elif score < 1:
        detail = SubElement(test, "failure", message=f"Scored {percent(score, 0)}")
    elif any(trial.counted is None for trial in trials):
        detail = SubElement(test, "system-out")
    else:
        return
    detail.text = "\n".join(map(_repeat, trials))


def _repeat(trial: Trial) -> str:
    metrics = ", ".join(f"{name} {percent(value, 0)}" for name, value in trial.metrics.items())
    return ": ".join(filter(None, [f"Repeat {trial.repeat + 1}", outcome(trial)[1], metrics, trial.error]))
