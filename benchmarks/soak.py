"""Lets a schedule run many short nights, and sees that nothing grows. Then slows the decoding, and expects an alert.

    python -m benchmarks.soak [--nights 20]

A night is the whole nightly on one worker node, due every minute. Taking the C compiler away is the real change.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import psutil

from tests.support.commands import nighttrain, our_processes, wait_until
from tests.support.serving import Served, serving

SETTINGS = """
cluster: {file: gpu-only}
ingest: {rows: 2048, repeats: 2}
validation: {fn: inline}
retention: {keep_runs: 3}
schedule: {cron: "* * * * *"}
"""
SETTLED_AT = 5  # nights, by when pruning has begun and caches have filled
MOST_GROWTH = 1.1


def nights(served: Served, *states: str) -> list[dict]:
    return served.post("/flow_runs/filter", flow_runs={"state": {"type": {"any_": list(states)}}})


def footprint(home: Path) -> dict[str, float]:
    """Of what stays between nights. The next night's process may already be starting, and is left out."""
    resident = [one for one in our_processes() if "serve" in one.cmdline()]
    strays = [one for one in our_processes() if one not in resident and one.create_time() < last_end(home)]
    temporary = [file for file in Path(tempfile.gettempdir()).glob("nt-*") if file.stat().st_ctime < last_end(home)]
    return {
        "processes": len(resident) + len(strays),
        "memory MB": sum(one.memory_info().rss for one in resident) / 1e6,
        "open files": sum(one.num_fds() for one in resident),
        "shared memory MB": psutil.disk_usage("/dev/shm").used / 1e6,
        "temporary files": len(temporary) + len(list((home / "tmp").iterdir())),
        "logs and jobs": sum(1 for pattern in ("logs/*-*", "storage/runs/*/*/*/jobs") for _ in home.glob(pattern)),
    }


def last_end(home: Path) -> float:
    return max(file.stat().st_mtime for file in home.glob("storage/runs/*/attempts/*/record.json"))


def soak(served: Served, home: Path, count: int) -> bool:
    nightly = served.deployment("nightly/full")
    seen = []
    for night in range(1, count + 1):
        wait_until(lambda: len(nights(served, "COMPLETED", "FAILED", "CRASHED")) >= night, "a night", 900, 1)  # noqa: B023
        if failed := nights(served, "FAILED", "CRASHED"):
            sys.exit(f"night {night} failed: {failed[0]['state']['message']}")
        seen.append(footprint(home))
        print(f"night {night}:", {name: round(value) for name, value in seen[-1].items()}, flush=True)
    served.call("PATCH", f"/deployments/{nightly['id']}/schedules/{nightly['schedules'][0]['id']}", {"active": False})
    for overdue in nights(served, "SCHEDULED"):  # a pause removes only those that are not yet due
        served.call("DELETE", f"/flow_runs/{overdue['id']}")
    wait_until(lambda: not nights(served, "SCHEDULED", "PENDING", "RUNNING"), "the last night", 900, 1)
    early, late = seen[SETTLED_AT - 1 : 2 * SETTLED_AT], seen[-SETTLED_AT:]
    grown = [name for name in seen[0] if min(one[name] for one in late) > MOST_GROWTH * max(one[name] for one in early)]
    failed = nights(served, "FAILED", "CRASHED")
    print(f"{len(nights(served, 'COMPLETED'))} passed, {len(failed)} failed. Grown: {', '.join(grown) or 'nothing'}.")
    print(nighttrain("history", cwd=served.project).stdout)
    return not failed and not grown


def slow_decoding_is_caught(folder: Path) -> bool:
    arguments = ["run", "nightly", "--only", "ingest", "--fail-on-regression", "--json"]
    done = nighttrain(*arguments, cwd=folder, env={"CC": "false"})
    print(done.stderr)
    alerts = [alert for alert in json.loads(done.stdout)["verdict"]["alerts"] if alert["state"] == "open"]
    found = [(alert["stage"], alert["confirmation"], "decoder" in str(alert["differences"])) for alert in alerts]
    return done.returncode == 3 and ("ingest", "confirmed", True) in found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nights", type=int, default=20, help="at least ten")
    parser.add_argument("--home", type=Path, help="an empty folder to keep the results in")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home = (arguments.home or Path(scratch)).absolute()
        (home / "tmp").mkdir(parents=True)
        (home / "nighttrain.yaml").write_text(SETTINGS)
        os.environ.pop("PREFECT_API_URL", None)
        os.environ["NIGHTTRAIN_HOME"] = str(home)
        with serving(home, {"TMPDIR": str(home / "tmp")}) as served:
            passed = [soak(served, home, arguments.nights), slow_decoding_is_caught(home)]
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
