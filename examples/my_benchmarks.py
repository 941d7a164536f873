import time

import ray

from nighttrain.cluster.spec import StageContext
from nighttrain.record import Check, Metric


def task_round_trip(context: StageContext) -> list[Metric | Check]:
    """How long Ray takes to run an empty task on a trainer's node."""
    echo = ray.remote(num_cpus=0, label_selector=context.layout.train_group.selector)(lambda number: number)
    ray.get(echo.remote(0))  # starts the worker
    samples, answers = [], []
    for number in range(50):
        began = time.perf_counter()
        answers.append(ray.get(echo.remote(number)))
        samples.append(1000 * (time.perf_counter() - began))
    return [
        Metric.median("tasks.round_trip_ms", samples, "ms", "lower"),
        Check(name="every task answered", passed=answers == list(range(50)), detail="50 tasks"),
    ]
