"""A flow of your own, with nighttrain's tasks in it: python weekly.py"""

import httpx
from prefect import flow, task

from nighttrain.flows import open_run
from nighttrain.record import RunRecord, StageResult
from nighttrain.tasks import provision, train, validate


@task
def announce(address: str, headers: dict[str, str], scores: StageResult) -> None:
    version = httpx.get(f"{address}/api/version", headers=headers).raise_for_status().json()["ray_version"]
    print(f"On Ray {version}: {scores.summary}")


@flow(log_prints=True)
def weekly() -> RunRecord:
    with open_run("team/weekly", overrides={"train.epochs": 2}) as run:
        cluster = provision(run)
        trained = train(cluster)
        scores = validate(cluster, trained)
        announce(cluster.address, cluster.headers, scores)
    return run.record


if __name__ == "__main__":
    weekly()
