"""Runs each check in a process of its own, since a CUDA error spoils every later call and a hang needs a deadline."""

import argparse
import json
import platform
import subprocess
import sys
import time
from dataclasses import asdict
from typing import Any

import torch

from nighttrain.cluster.gpus import describe_gpu
from nighttrain.p2p.report import figure
from nighttrain.selftest.checks import CHECKS, Outcome

CHECK_TIMEOUT_S = 120


def main() -> int:
    parser = argparse.ArgumentParser("python -m nighttrain.selftest", description="Tries nighttrain's GPU code here.")
    parser.add_argument("--json", action="store_true", help="print the result as JSON, for a bug report")
    parser.add_argument("--only", action="append", choices=CHECKS, help="run this check alone; it can be repeated")
    options = parser.parse_args()
    out = sys.stderr if options.json else sys.stdout

    found = versions()
    print(*(f"{name}: {value}" for name, value in found.items()), "", sep="\n", file=out, flush=True)
    outcomes = []
    for name in options.only or CHECKS:
        outcomes.append(outcome := run_apart(name, found["device"]))
        figures = "".join(f"\n          {name}: {figure(value)}" for name, value in outcome.figures.items())
        print(f"{outcome.status:8}{outcome.name}: {outcome.detail}{figures}", file=out, flush=True)
    passed = all(outcome.status != "failed" for outcome in outcomes)
    if options.json:
        print(json.dumps({"passed": passed, "versions": found, "checks": [*map(asdict, outcomes)]}, indent=2))
    return 0 if passed else 1


def versions() -> dict[str, Any]:
    found = {"platform": platform.platform(), "python": platform.python_version(), "torch": torch.__version__}
    try:
        gpu = describe_gpu(torch.device("cuda", 0))
    except (RuntimeError, AssertionError) as error:  # the second, from a torch that was built without CUDA
        return found | {"device": "cpu", "no GPU": " ".join(str(error).split())}
    return found | {"device": "cuda:0", "gpus": torch.cuda.device_count(), **asdict(gpu)}


def run_apart(name: str, device: str) -> Outcome:
    command, began = [sys.executable, "-m", "nighttrain.selftest.checks", name, device], time.monotonic()
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=CHECK_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        return Outcome(name, "failed", f"it did not finish within {CHECK_TIMEOUT_S} s")
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        outcome = Outcome(name, "failed", last_line or f"it died with status {done.returncode}", log=done.stderr)
    else:  # NCCL prints on the standard output too
        outcome = Outcome(**json.loads(next(line for line in done.stdout.splitlines() if line.startswith('{"name"'))))
    outcome.seconds = round(time.monotonic() - began, 1)
    return outcome


if __name__ == "__main__":
    sys.exit(main())
