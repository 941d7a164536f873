"""The stage that runs a benchmark of the user's: `function(context)`, on the head, with Ray connected."""

import math
from collections import Counter
from collections.abc import Iterable

from nighttrain.cluster.jobs.failures import Failed
from nighttrain.cluster.spec import StageContext
from nighttrain.common.user_code import blaming, load_function
from nighttrain.errors import UserCodeError
from nighttrain.progress import Progress
from nighttrain.record import Check, Metric, StageResult


def run(context: StageContext, name: str, function: str) -> StageResult:
    Progress(text=f"running {function}").emit()
    with blaming(function):
        try:
            returned = load_function(function)(context)
            findings = list(returned) if isinstance(returned, Iterable) else [returned]
        except Failed as failed:  # from `run_trainers`, which knows whose fault it was
            return StageResult(name=name, failure=failed.failure)
    metrics = [one for one in findings if isinstance(one, Metric)]
    checks = [one for one in findings if isinstance(one, Check)]
    if not findings or len(metrics) + len(checks) < len(findings):
        raise UserCodeError(
            f"{function} must return a list of nighttrain.record's Metric and Check, and returned {returned!r:.100}"
        )
    if unsound := [one.name for one in metrics if not all(map(math.isfinite, [one.value, *one.samples]))]:
        raise UserCodeError(f"{function} measured {unsound[0]}, which is not a finite number")
    series = Counter((one.name, *sorted(f"{name}={value}" for name, value in one.labels.items())) for one in metrics)
    if repeated := [" ".join(key) for key, times in series.items() if times > 1]:
        raise UserCodeError(
            f"{function} returned {repeated[0]} more than once. "
            "Tell the values apart by their labels, or join them with Metric.median."
        )
    summary = ", ".join(f"{one.name} {one.value:,.4g} {one.unit}".strip() for one in metrics[:3])
    return StageResult(name=name, summary=summary, metrics=metrics, checks=checks)
