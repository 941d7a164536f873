"""A run on one screen."""

import textwrap

from nighttrain.common.run_ids import short_id
from nighttrain.common.text import aligned, printable
from nighttrain.record import Failure, RunRecord, StageResult, Table

WIDTH = 100
LONGEST_MESSAGE = 900  # the record has the rest
MARKS = {"completed": "✓", "failed": "✗"}
ADVICE = {
    "input": "Correct the setting, data or file that the error names. Then",
    "user code": "Fix the error in your code. Then",
    "check": "A result was wrong, so read the log before you trust a rerun. To rerun only what failed,",
    "infrastructure": "Once the cluster, network or storage works again,",
}


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"


def headline(record: RunRecord) -> str:
    took = duration(record.seconds)
    if record.regressed:
        text = f"{record.name} regressed, in a run of {took}"
    else:
        verbs = {"completed": "passed in", "cancelled": "was cancelled after"}
        text = f"{record.name} {verbs.get(record.status, f'{record.status} after')} {took}"
    tags = ["emulated GPUs" if tag == "emulated" else tag for tag in caveats(record)]
    return f"{text} ({', '.join(tags)})" if tags else text


def caveats(record: RunRecord) -> dict[str, str]:
    """What the figures must not be taken for: a tag, and its explanation."""
    found = {}
    if record.emulated:
        found["emulated"] = "CPUs stood in for the GPUs. The figures describe the rehearsal, not the cluster."
    if record.data.get("path") == "generated":
        found["generated data"] = "The images were made up. Set data.path to measure your own."
    if record.data.get("text", {}).get("path") == "generated":
        found["generated text"] = "The text was made up. Set data.text to measure your own."
    return found


def what_went_wrong(record: RunRecord) -> str:
    """In one line, for the state of a run that is not green."""
    if record.regressed and record.verdict:
        causes = [alert.text for alert in record.verdict.alerts if alert.state == "open"]
    else:
        causes = [f"{stage.name}: {outcome(stage)}" for stage in record.stages if stage.failure]
        causes += [record.failure.message] if record.failure else []
    unpassed = [f"{stage.name}: {stage.summary}" for stage in record.stages if stage.status != "completed"]
    return printable("; ".join(causes or unpassed))


def outcome(stage: StageResult) -> str:
    return f"{stage.failure.kind} failure: {stage.failure.message}" if stage.failure else stage.summary


def checks_passed(stage: StageResult) -> str:
    return f"{sum(check.passed for check in stage.checks)}/{len(stage.checks)}" if stage.checks else ""


def next_step(record: RunRecord, failure: Failure) -> str:
    run_id = short_id(record.run_id)
    rerun = f"run: {record.command} --rerun {run_id}" if record.command else f'give open_run rerun="{run_id}"'
    return f"{ADVICE[failure.kind]} click Retry if a deployment started it, or {rerun}"


def summary_text(record: RunRecord) -> str:
    lines, width = [headline(record), ""], max([8, *(len(stage.name) for stage in record.stages)]) + 1
    for stage in record.stages:
        took = duration(stage.seconds) if stage.seconds else ""
        checks = checks_passed(stage) and f"{checks_passed(stage)} checks"
        start = f"{MARKS.get(stage.status, '-')} {stage.name:<{width}}{took:>6}  {checks:<10}  "
        result = outcome(stage) if stage.status in MARKS else f"{stage.status}: {stage.summary}"
        lines += _wrapped(result or stage.status, start, " " * len(start))
        for note in stage.notes:
            lines += _wrapped(note, "    ", "      ")
        if stage.failure:
            lines += particulars(stage.failure, stage.log)
    if record.failure:
        lines += ["", *_wrapped(f"{record.failure.kind} failure: {record.failure.message}", "✗ ", "  ")]
    if record.verdict:
        lines += ["", *(part for line in record.verdict.lines() for part in _wrapped_unless_command(line))]
    for warning in record.warnings:
        lines += _wrapped(f"Warning: {warning}", "", "  ")
    if failure := next((stage.failure for stage in record.stages if stage.failure), record.failure):
        lines += ["", f"Next: {next_step(record, failure)}"]
    return printable("\n".join(lines))


def particulars(failure: Failure, log: str) -> list[str]:
    where = [f"{name} {value}" for name, value in [("rank", failure.rank), ("node", failure.node)] if value is not None]
    return [
        *([f"    Where: {', '.join(where)}"] if where else []),
        *(f"      {frame[: WIDTH - 6]}" for frame in failure.frames),
        *(["    Its output ends:"] if failure.log_end else []),
        *(f"      {line[: WIDTH - 6]}" for line in failure.log_end),
        *([f"    Log: {log}"] if log else []),
    ]


def table_text(table: Table) -> str:
    return f"{table.title}\n{aligned([table.columns, *table.rows], right=range(len(table.columns)))}"


def _wrapped_unless_command(line: str) -> list[str]:
    """An alert indents its commands twice, and they must stay whole to be pasted."""
    return [line] if line.startswith("    ") else _wrapped(line, "", "    ")


def _wrapped(text: str, first: str, rest: str) -> list[str]:
    return textwrap.wrap(
        text[:LONGEST_MESSAGE],
        WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
