"""The ingest stage: how fast rows reach the trainers, and what holds them back."""

import statistics
from functools import partial

from nighttrain.cluster.jobs.nodes import check_placement, is_one_host, nodes_by_group, wait_for_trainers_nodes
from nighttrain.cluster.machine import cores
from nighttrain.cluster.model import Layout
from nighttrain.cluster.spec import StageContext
from nighttrain.common.settings import is_users
from nighttrain.common.text import count
from nighttrain.ingest import figures, scaling
from nighttrain.ingest.benchmark import ModelStep, measure
from nighttrain.ingest.bottleneck import WELL_FED, find_bottleneck
from nighttrain.ingest.ledger import EVERY_ROW_ONCE
from nighttrain.ingest.settings import Accelerator, IngestSettings
from nighttrain.ingest.sources import DataSettings
from nighttrain.ingest.steps import on_trainers
from nighttrain.ingest.trace import Trace, in_lockstep, total_ledger
from nighttrain.ingest.watch import Sample, count_data_nodes, watching
from nighttrain.record import RAN_WITH, Metric, StageResult

UNREADABLE_IN_RECORD = 1000


def ingest(context: StageContext, settings: IngestSettings, data: DataSettings, model: ModelStep) -> StageResult:
    layout = context.layout
    wait_for_trainers_nodes(layout)
    with watching(layout) as samples:
        measured = on_trainers(context, partial(measure, context, settings, data, model))

    passes, reference = measured.chosen, measured.reference
    ledger = total_ledger(*passes.repeats)
    intervals = scaling.timeline(samples, passes.warm_up, passes.repeats)
    uses_ray_data = settings.loader in ("tuned", "reference")
    slots = scaling.mean_task_slots(intervals, layout) if uses_ray_data else measured.dataloader_workers
    if is_one_host():  # a rehearsal has more slots than cores, and a spare slot is no sign of a slow transfer
        slots = min(slots, cores())
    repeats = [*map(in_lockstep, passes.repeats)] if settings.step == "model" else passes.repeats
    bottleneck = find_bottleneck(repeats, None if is_users(settings.loader) else slots, passes.readers)
    starved = uses_ray_data and bottleneck.cause in ("reading", "decoding")
    nodes = scaling.judge_nodes(intervals, samples[0].data_nodes, layout, starved)
    placement = nodes_by_group(layout, ledger.nodes)

    readable = ledger.check_readable(min(passes.rows, measured.rows_in_data), data.max_unreadable)
    checks = [passes.every_row_once, readable]
    if uses_ray_data:
        checks.append(check_placement("data tasks on their nodes", placement, layout.loading_groups))
    checks += nodes.checks
    if reference:
        checks.append(reference.every_row_once.model_copy(update={"name": f"{EVERY_ROW_ONCE}, by reference"}))
        samples = [sample for sample in samples if sample.time < reference.warm_up[0].started_at]
    if max(count_data_nodes(layout), intervals[-1].data_nodes) > sum(g.min_nodes for g in layout.with_role("data")):
        checks.append(scaling.wait_for_shrinking(layout))

    by_rank = figures.waits_by_rank(passes.repeats)
    cold_start = figures.first_batch_s(passes.warm_up)
    result = StageResult(
        name="ingest",
        metrics=[
            *figures.throughput_metrics(repeats, settings.batch_size, settings.step != "skip", settings.loader),
            Metric(name="ingest.cold_first_batch_s", value=cold_start, unit="s", better="lower", role="detail"),
            *_object_store_metrics(samples),
            *nodes.metrics,
        ],
        checks=checks,
        tables=[figures.waits_table(by_rank)],
        details={
            "bottleneck": bottleneck.cause,
            "decoder": ", ".join(sorted(ledger.decoders)) or None,
            "data_task_nodes": placement,
            "unreadable": dict(list(ledger.unreadable.items())[:UNREADABLE_IN_RECORD]),
            "wait_by_rank": by_rank,
            "timeline": scaling.timeline_points(intervals),
        },
    )
    rates = [figures.rows_per_s(ranks) for ranks in repeats]
    rate, spread = statistics.median(rates), f" ({min(rates):,.0f}–{max(rates):,.0f})" if len(rates) > 1 else ""
    result.summary = f"{rate:,.0f} rows/s{spread} to {count(layout.trainers, 'trainer')}, {settings.loader} loader"
    accelerator = measured.accelerator
    result.notes = [bottleneck.sentence, *_are_gpus_starved(repeats, settings, layout, accelerator), *nodes.notes]
    if settings.step != "model":
        result.notes += accelerator.notes
    if settings.step == "emulated":
        result.details[RAN_WITH] = {"emulated accelerator": accelerator.title}
    if ledger.unreadable and readable.passed:
        result.notes.append(f"Unreadable files: {readable.detail}.")
    result.notes += figures.traffic_note(ledger.traffic)
    if reference:
        rates = [figures.rows_per_s(ranks) for ranks in reference.repeats]
        # A name of its own, so that a limit on ingest.rows_per_s does not apply to it.
        metric = Metric.median("ingest.reference_rows_per_s", rates, "rows/s", "higher", rows=reference.rows)
        result.metrics.append(metric.model_copy(update={"role": "watched", "group": "ingest by stock Ray Data"}))
        result.notes.append(f"The stock Ray Data pipeline, `reference`, delivers {metric.value:,.0f} rows/s.")
    return result


def _object_store_metrics(samples: list[Sample]) -> list[Metric]:
    readings = [sample.store for sample in samples if sample.store]
    if not readings:
        return []
    peak = max(reading.used_bytes for reading in readings)
    spilled = max(reading.spilled_bytes for reading in readings) - readings[0].spilled_bytes
    return [
        Metric(name="ingest.object_store_peak_mb", value=peak / 1e6, unit="MB", better="lower", role="detail"),
        Metric(name="ingest.spilled_mb", value=spilled / 1e6, unit="MB", better="lower", role="detail"),
    ]


def _are_gpus_starved(
    repeats: list[list[Trace]], settings: IngestSettings, layout: Layout, accelerator: Accelerator
) -> list[str]:
    title, needed, _ = accelerator
    if settings.step == "skip":
        each = statistics.median(map(figures.rows_per_s, repeats)) / layout.trainers
        return [f"Each trainer can get {each:,.0f} rows/s, and {title} needs {needed:,.0f}."]
    if not (shares := [share for share in map(figures.utilization, repeats) if share is not None]):
        return []
    what = f"Emulating {title}" if settings.step == "emulated" else "Training the model"
    busy = statistics.median(shares)
    verdict = "ingest keeps up" if busy >= WELL_FED else "they are starved of data"
    return [f"{what}, the trainers are {busy:.0%} busy, so {verdict} (the target is {WELL_FED:.0%})."]
