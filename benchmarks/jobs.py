"""What observing a script costs, and whether it finds the sleeps that were planted in one.

    python -m benchmarks.jobs [--only cost|sleeps]

Exits 1 if observing costs 1% of a 20 ms step, or if a sleep is found 10% too long or too short.
"""

import argparse
import io
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from benchmarks.harness import local_cluster
from nighttrain.cluster.scripts.observer.config import NODE_VARIABLE, VARIABLE, Config
from nighttrain.cluster.scripts.shipping import observer_archive

STEP_S = 0.02
SLEEPS = {"load_s": 0.1, "step_s": 0.1, "save_s": 2.0}
EPOCHS = 3

# Each step passes every hook of a usual loop. For each line on its input, it times that many steps of that length.
LOOP = """
import sys, time, torch
torch.set_num_threads(1)
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0)
for line in sys.stdin:
    steps, step_s = eval(line)
    start = time.perf_counter()
    for batch in torch.utils.data.DataLoader(torch.ones(steps, 2)):
        until = time.perf_counter() + step_s
        while time.perf_counter() < until:
            pass
        model(batch).sum().backward()
        optimizer.step()
    print((time.perf_counter() - start) / steps, flush=True)
"""


def cost(folder: Path, turns: int = 30) -> bool:
    """A plain and an observed process take turns. Steps of no length show the cost, which noise hides at 20 ms."""
    zipfile.ZipFile(io.BytesIO(observer_archive())).extractall(folder)
    config = Config("benchmark", str(folder), "train", {}, {}, None, 0, True, True, "")
    observed = {VARIABLE: json.dumps(config._asdict()), NODE_VARIABLE: "node", "PYTHONPATH": str(folder)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen([sys.executable, "-c", LOOP], env=os.environ | env, **pipes) for env in ({}, observed)
    ]

    def seconds(process, steps, step_s):
        print((steps, step_s), file=process.stdin, flush=True)
        return float(process.stdout.readline())

    def pairs(steps, step_s):
        return [[seconds(process, steps, step_s) for process in processes] for _ in range(turns + 1)][1:]

    added_s = statistics.median(watched - plain for plain, watched in pairs(500, 0))
    ratio = statistics.median(watched / plain for plain, watched in pairs(25, STEP_S))
    for process in processes:
        process.communicate()
    assert (folder / "node/statuses").stat().st_size, "the observer did not run"
    print(f"Observing adds {1e6 * added_s:.0f} µs to a step, which is {added_s / STEP_S:.2%} of 20 ms.")
    print(f"A 20 ms step takes {ratio:.4f} times as long when it is observed.")
    return added_s / STEP_S < 0.01 and ratio < 1.01


def sleeps(folder: Path) -> bool:
    shutil.copy(Path(__file__).with_name("planted.py"), folder)
    options = " ".join(f"--{name} {seconds}" for name, seconds in SLEEPS.items())
    jobs = {
        launcher: {"run": f"python planted.py {launcher} --epochs {EPOCHS} {options}", "launcher": launcher}
        for launcher in ("ray", "torchrun")
    }
    errors = []
    with local_cluster("nightly", {"stages": ["signal"]}) as cluster:
        for name in jobs:
            result = cluster.new_run({"jobs": jobs, "stages": [name]}, folder).job(name)
            assert result.status == "completed", result.failure
            value = {metric.name.partition(".")[2]: metric.value for metric in result.metrics}
            found = {
                "load_s": value["data_wait_share"] / value["steps_per_s"],
                "step_s": value["step_s"],
                "save_s": value["checkpoint_blocked_s"] / EPOCHS,
            }
            for sleep, planted in SLEEPS.items():
                errors.append(found[sleep] / planted - 1)
                print(f"{name}: planted {sleep} {planted}, found {found[sleep]:.4f} ({errors[-1]:+.1%})")
    return max(map(abs, errors)) < 0.1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["cost", "sleeps"])
    only, passed = parser.parse_args().only, []
    for part in (cost, sleeps):
        if only in (None, part.__name__):
            with tempfile.TemporaryDirectory() as folder:
                passed.append(part(Path(folder)))
    sys.exit(0 if all(passed) else 1)
