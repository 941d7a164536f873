"""A comparison for people: on one screen, as Markdown and as a page."""

import statistics

from nighttrain.common.text import aligned, count, printable
from nighttrain.record import Table
from nighttrain.results.ab.model import AbResult, MetricChange
from nighttrain.results.report.page import render_template
from nighttrain.results.summary import duration, particulars
from nighttrain.results.wording import figure, signed
from nighttrain.storage import Location, retry

ORDER = ("slower", "unsure", "faster", "same")
MOST_ROWS = 20
MOST_DIFFERENCES = 12


def headline(result: AbResult) -> str:
    margin = f"{100 * result.margin:.3g}%"
    if result.verdict == "failed":
        return result.reason
    if result.verdict == "unsure":
        return f"It cannot tell whether B is slower than A by more than {margin}"
    if result.verdict == "same":
        return f"B is the same as A, to within {margin}"
    moved = [metric for metric in _ranked(result.deciding) if metric.verdict == result.verdict]
    others = f", and {count(len(moved) - 1, 'more metric')}" if moved[1:] else ""
    return f"B is {result.verdict} than A: {moved[0].series} {signed(moved[0].change)}{others}"


def describe(metric: MetricChange) -> list[str]:
    """Its name, A's and B's medians, the change, the interval and the verdict."""
    if not metric.a:
        return [metric.series, "", "not measured", "", "", metric.verdict]
    interval = " to ".join(map(signed, metric.interval)) if metric.interval else ""
    medians = [figure(statistics.median(readings), metric.unit) for readings in (metric.a, metric.b)]
    return [metric.series, *medians, signed(metric.change), interval, metric.verdict]


def tables(result: AbResult) -> list[Table]:
    """The deciding metrics, and those of the others that moved."""
    moved = [metric for metric in result.metrics if not metric.decides and metric.verdict in ("faster", "slower")]
    columns = ["Metric", "A", "B", "Change", "95% interval", "Verdict"]
    return [
        Table(title=title, columns=columns, rows=[*map(describe, _ranked(metrics))])
        for title, metrics in [("Metrics that decide", result.deciding), ("Other metrics that moved", moved)]
        if metrics
    ]


def _ranked(metrics: list[MetricChange]) -> list[MetricChange]:
    return sorted(metrics, key=lambda metric: (ORDER.index(metric.verdict), -abs(metric.change or 0)))


def caveats(result: AbResult) -> list[str]:
    stopped = [f"{result.reason}."] if result.reason and result.verdict != "failed" else []
    apart = ["Each side had a cluster of its own, so the hardware differed too."] if not result.same_cluster else []
    emulated = ["CPUs stood in for the GPUs, so the figures are emulated."] if result.emulated else []
    return [*stopped, *apart, *emulated, *result.notes]


def ab_text(result: AbResult) -> str:
    lines = [
        headline(result),
        f"{result.name}, {count(result.pairs, 'pair')} in {duration(result.seconds)}",
        f"A: {result.a}",
        f"B: {result.b}",
    ]
    if failure := result.failure:
        lines += ["", f"✗ {failure.kind} failure: {failure.message}", *particulars(failure, "")]
    for table in tables(result):
        lines += ["", table.title, aligned([table.columns, *table.rows[:MOST_ROWS]], right=range(1, 5))]
        lines += [f"The report has {len(table.rows) - MOST_ROWS:,} more."] if table.rows[MOST_ROWS:] else []
    if result.differences:
        lines += ["", f"What differs: {'; '.join(map(str, result.differences[:MOST_DIFFERENCES]))}"]
    return printable("\n".join([*lines, "", *caveats(result), f"Report: {result.report or 'not stored'}"]))


def ab_markdown(result: AbResult) -> str:
    return _render("ab.md", result)


def store_result(result: AbResult, folder: Location) -> Location:
    """Returns the report's file."""
    report, page = folder / "report.html", _render("ab.html", result)
    retry(lambda: (folder / "result.json").write_bytes(result.model_dump_json(indent=1).encode()))
    retry(lambda: report.write_bytes(page.encode(), "text/html; charset=utf-8"))
    return report


def _render(template: str, result: AbResult) -> str:
    parts = {"headline": headline(result), "tables": tables(result), "caveats": caveats(result)}
    return render_template(template, result=result, **parts)
