"""The sizing stage: advice on the data group, and the run that checked it."""

import math
from functools import partial

from nighttrain.cluster.jobs.nodes import wait_for_trainers_nodes
from nighttrain.cluster.model import Layout, NodeGroup
from nighttrain.cluster.spec import StageContext
from nighttrain.common.text import count
from nighttrain.ingest.ledger import worst
from nighttrain.ingest.settings import IngestSettings, SizingSettings
from nighttrain.ingest.sizing.model import costs
from nighttrain.ingest.sizing.trials import Trials, run_trials
from nighttrain.ingest.sources import DataSettings
from nighttrain.ingest.steps import on_trainers
from nighttrain.record import Check, Metric, StageResult, Table

TOLERANCE = 0.15
HOUR_S = 3600


def sizing(context: StageContext, settings: SizingSettings, ingest: IngestSettings, data: DataSettings) -> StageResult:
    wait_for_trainers_nodes(context.layout)
    trials = on_trainers(context, partial(run_trials, context, settings, ingest, data))
    return advise(trials, context.layout, settings, ingest)


def advise(trials: Trials, layout: Layout, settings: SizingSettings, ingest: IngestSettings) -> StageResult:
    accelerator, each, caveats = ingest.accelerator_for(layout, trials.gpu)
    demand, checked, every = each * layout.trainers, trials.checked, [*trials.measured, trials.checked]
    predicted = min(demand, trials.supply.rows_per_s(checked.nodes))
    error, busy = abs(predicted / checked.rows_per_s - 1), checked.busy(demand)
    tried = count(checked.nodes, "node")
    detail = f"predicted {predicted:,.0f} rows/s for {tried} and measured {checked.rows_per_s:,.0f}, {error:.1%} off"
    holds = Check(name=f"the prediction is within {TOLERANCE:.0%}", passed=error <= TOLERANCE, detail=detail)
    # Where the run and the model disagree about the target, the run is right.
    nodes: int | None = checked.nodes
    if busy < settings.target:
        nodes = max(trials.needed, checked.nodes + 1) if trials.needed else None
    result = StageResult(
        name="sizing",
        checks=[*map(worst, zip(*(trial.checks for trial in every), strict=True)), holds],
        metrics=[
            Metric(name="sizing.rows_per_s_of_one_node", value=every[0].rows_per_s, unit="rows/s", better="higher"),
            Metric(name="sizing.prediction_error", value=error, unit="ratio", better="lower", role="detail"),
            *([Metric(name="sizing.data_nodes", value=nodes, unit="nodes", better="lower")] if nodes else []),
        ],
        notes=[
            f"The demand is {demand:,.0f} rows/s, from {count(layout.trainers, 'trainer')} emulating {accelerator}.",
            f"Sizing {detail}.",
            *caveats,
        ],
        tables=[_table(trials, demand, nodes)],
        details={"data_nodes": nodes, "extrapolated": nodes != checked.nodes, "utilization": busy},
    )
    if ingest.node_rows_per_s:
        result.notes.append(f"Storage is emulated: a node reads at most {ingest.node_rows_per_s:,g} rows/s.")
    if not nodes:
        ceiling = 1 / trials.supply.serial_s
        result.summary = (
            f"no number of data nodes keeps the trainers {settings.target:.0%} busy: supply levels off near "
            f"{ceiling:,.0f} rows/s (extrapolated; {tried} kept them {busy:.0%} busy)"
        )
        return result
    basis = "measured" if nodes == checked.nodes else "extrapolated"
    result.summary = f"use {count(nodes, 'data node')} ({basis}: {tried} kept the trainers {busy:.0%} busy)"
    result.notes += _fixed_or_autoscaling(nodes, trials, layout, settings)
    return result


def _table(trials: Trials, demand: float, advised: int | None) -> Table:
    checked = trials.checked
    rows = [[str(one.nodes), "", f"{one.rows_per_s:,.0f}", "", "measured, step skipped"] for one in trials.measured]
    predicted = f"{min(demand, trials.supply.rows_per_s(checked.nodes)):,.0f}"
    rows.append([str(checked.nodes), predicted, f"{checked.rows_per_s:,.0f}", f"{checked.busy(demand):.0%}", "checked"])
    if advised and advised != checked.nodes:
        rate = min(demand, trials.supply.rows_per_s(advised))
        rows.append([str(advised), f"{rate:,.0f}", "", f"{rate / demand:.0%}", "extrapolated"])
    return Table(title="Sizing", columns=["data nodes", "predicted rows/s", "rows/s", "busy", "basis"], rows=rows)


def _fixed_or_autoscaling(nodes: int, trials: Trials, layout: Layout, settings: SizingSettings) -> list[str]:
    def price(group: NodeGroup) -> float | None:
        return settings.prices.get(group.name, settings.prices.get(group.instance_type or ""))

    data, train = layout.with_role("data")[0], layout.train_group
    unpriced = [group.instance_type or group.name for group in (data, train) if price(group) is None]
    data_price, train_price = (1.0, 1.0) if unpriced else (price(data) or 0.0, price(train) or 0.0)
    starts = [one.start_s for one in [*trials.measured, trials.checked] if one.start_s is not None]
    start_s = max(starts, default=layout.node_start_s)
    ramp_s = start_s * (1 + math.ceil(math.log2(nodes)))  # Ray Data doubles its request each time
    hours = (settings.loading_hours, settings.other_hours, ramp_s / HOUR_S, layout.idle_timeout_s / HOUR_S)
    cost = costs(nodes * data_price, train.max_nodes * train_price, *hours)
    cheaper = "Autoscaling" if cost.autoscaling < cost.fixed else "A fixed group"
    unit = " node-hours" if unpriced else ""
    return [
        f"{cheaper} is cheaper for a job that loads data for {settings.loading_hours:g} h and does other work for "
        f"{settings.other_hours:g} h: a fixed group costs {cost.fixed:,.2f}{unit}, and autoscaling "
        f"{cost.autoscaling:,.2f}{unit}. This is extrapolated from {'a measured' if starts else 'an assumed'} node "
        f"start-up time of {start_s:.0f} s. Autoscaling is cheaper once the other work takes more than "
        f"{60 * cost.break_even_hours:,.0f} min.",
        *([f"To see costs in money, add {' and '.join(unpriced)} to sizing.prices."] if unpriced else []),
    ]
