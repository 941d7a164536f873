"""A run, or a comparison, as JUnit XML, which CI services show as tests."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from nighttrain.common.text import printable
from nighttrain.record import Failure, RunRecord
from nighttrain.results.ab.model import AbResult
from nighttrain.results.ab.report import caveats, describe, headline
from nighttrain.results.summary import what_went_wrong

Problem = Literal["failure", "error", "skipped"]


class Case(NamedTuple):
    name: str
    problem: Problem | None
    message: str
    details: str = ""
    seconds: float = 0.0


def cases_of_run(record: RunRecord, fail_on_regression: bool) -> Iterator[Case]:
    for stage in record.stages:
        if stage.failure:
            yield _failed(stage.name, stage.failure)._replace(seconds=stage.seconds)
        else:
            yield Case(stage.name, None if stage.status == "completed" else "skipped", stage.summary, "", stage.seconds)
    if record.failure:
        yield _failed("run", record.failure)
    elif record.status == "cancelled":
        yield Case("run", "error", "It was cancelled")
    elif record.status != "completed" and not any(stage.failure for stage in record.stages):
        yield Case("run", "failure", what_went_wrong(record))
    if verdict := record.verdict:
        problem: Problem | None = "failure" if verdict.has_regression and fail_on_regression else None
        yield Case("judge", problem, verdict.summary, "\n".join(verdict.lines()[1:]))


def cases_of_comparison(result: AbResult) -> Iterator[Case]:
    """The first says what the exit status does."""
    overall: dict[str, Problem] = {"slower": "failure", "failed": "failure", "unsure": "error"}
    details = "\n".join([*caveats(result), *([_failed("", result.failure).details] if result.failure else [])])
    yield Case("verdict", overall.get(result.verdict), headline(result), details, result.seconds)
    of_a_metric: dict[str, Problem] = {"slower": "failure", "unsure": "skipped"}
    for metric in result.deciding:
        name, a, b, change, interval, verdict = describe(metric)
        yield Case(name, of_a_metric.get(verdict), f"{verdict}: {a} → {b}, {change} ({interval})")


def _failed(name: str, failure: Failure) -> Case:
    details = "\n".join([failure.message, *failure.frames, *failure.log_end])
    return Case(name, "error" if failure.kind == "infrastructure" else "failure", failure.message, details)


def junit_xml(name: str, cases: list[Case]) -> bytes:
    problems, name = Counter(case.problem for case in cases), _text(name)
    totals = {
        "tests": str(len(cases)),
        "failures": str(problems["failure"]),
        "errors": str(problems["error"]),
        "skipped": str(problems["skipped"]),
        "time": f"{sum(case.seconds for case in cases):.3f}",
    }
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", totals, name=name)
    for case in cases:
        test = ElementTree.SubElement(suite, "testcase", classname=name, name=_text(case.name))
        test.set("time", f"{case.seconds:.3f}")
        if case.problem:
            ElementTree.SubElement(test, case.problem, message=_text(case.message)).text = _text(case.details)
        else:
            ElementTree.SubElement(test, "system-out").text = _text(f"{case.message}\n{case.details}".strip())
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return document


def _text(text: str) -> str:
    """XML has no way to write these characters."""
    return re.sub("[\ud800-\udfff\ufffe\uffff]", "\ufffd", printable(text))
