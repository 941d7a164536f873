"""A run on one screen."""

import textwrap

from nighttrain.record import RunRecord, StageResult, Table

WIDTH = 110
MARKS = {"completed": "✓", "failed": "✗"}


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"


def headline(record: RunRecord) -> str:
    caveats = ["emulated GPUs"] * record.emulated + ["generated data"] * (record.data.get("path") == "generated")
    verb = {"completed": "passed in", "failed": "failed after"}.get(record.status, f"was {record.status} after")
    return f"{record.name} {verb} {duration(record.seconds)}" + (f" ({', '.join(caveats)})" if caveats else "")


def outcome(stage: StageResult) -> str:
    return f"{stage.failure.kind} failure: {stage.failure.message}" if stage.failure else stage.summary


def checks_passed(stage: StageResult) -> str:
    return f"{sum(check.passed for check in stage.checks)}/{len(stage.checks)}" if stage.checks else ""


def summary_text(record: RunRecord) -> str:
    lines = [headline(record), ""]
    for stage in record.stages:
        took = duration(stage.seconds) if stage.seconds else ""
        checks = checks_passed(stage) and f"{checks_passed(stage)} checks"
        start = f"{MARKS.get(stage.status, '-')} {stage.name:<9}{took:>6}  {checks:<10}  "
        result = outcome(stage) if stage.status in MARKS else f"{stage.status}: {stage.summary}"
        lines += _wrapped(result or stage.status, start, " " * len(start))
        for note in stage.notes:
            lines += _wrapped(note, "    ", "      ")
    if record.failure:
        lines += ["", *_wrapped(f"{record.failure.kind} failure: {record.failure.message}", "✗ ", "  ")]
    for warning in record.warnings:
        lines += _wrapped(f"Warning: {warning}", "", "  ")
    return "\n".join(lines)


def table_text(table: Table) -> str:
    rows = [table.columns, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join([table.title, *("  ".join(map(str.rjust, row, widths)) for row in rows)])


def _wrapped(text: str, first: str, rest: str) -> list[str]:
    return textwrap.wrap(
        text, WIDTH, initial_indent=first, subsequent_indent=rest, break_long_words=False, break_on_hyphens=False
    )
