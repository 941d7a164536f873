"""A plain Ray cluster of hosts that share no disk, as its owner would start it."""

import contextlib
import json
import time
import uuid

import pytest

from nighttrain.cluster.jobs.api import JobsApi
from nighttrain.cluster.lease import cluster_leases
from nighttrain.errors import InfrastructureError
from nighttrain.results.attempts import read_run
from nighttrain.storage import Location
from nighttrain.train.checkpoints.store import StoredCheckpoint
from tests.hosts.conftest import STORAGE
from tests.hosts.network import HERE, NET, plain_environment
from tests.support.commands import ending, nighttrain, started, wait_until
from tests.support.minio import LOGIN

pytestmark = pytest.mark.slow

HEAD = f"{NET}.10"
TOKEN = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "the-clusters-token"}
WORKERS = {
    "train-0": (1, "A100"),
    "train-1": (1, "A100"),
    "data-0": (2, None),
    "validate-0": (1, "A10G"),
}
SLOW_MODEL = """
import time
from nighttrain.train.models import small_model

def build(classes):
    model = small_model(classes)
    model.register_forward_hook(lambda module, *_: time.sleep(1) if module.training else None)
    return model
"""
TRAINING = {
    "train.model": "slow:build",
    "train.epochs": 3,
    "data.generated_rows": 512,
    "validation.fn": "inline",
    "checkpoint.keep_best": 9,
    "deadlines.retries": 0,
    "deadlines.stall_s": 120,
    "deadlines.train_s": 300,
}


class Cluster:
    def __init__(self, network, endpoint):
        self.network, self.endpoint, self.hosts = network, endpoint, {}
        self.api = JobsApi(f"http://{HEAD}:8265", {"Authorization": f"Bearer {TOKEN['RAY_AUTH_TOKEN']}"})

    def alive(self):
        with contextlib.suppress(InfrastructureError):
            return {node["node_ip"] for node in self.api.live_nodes()}
        return set()

    def mend(self):
        """Boots each host that Ray does not have. One by one, since Ray gives a node only 30 s to start."""
        for number, name in enumerate(["head", *WORKERS], start=10):
            if (address := f"{NET}.{number}") not in self.alive():
                self._boot(name, address)
                wait_until(lambda address=address: address in self.alive(), f"{name} to join", 120)

    def _boot(self, name, address):
        if old := self.hosts.get(name):
            old.destroy()
        cpus, gpu = WORKERS.get(name, (0, None))
        options = f"--num-cpus={cpus} --num-gpus={int(bool(gpu))} --object-store-memory={400 << 20}"
        options += f" --resources='{json.dumps({f'accelerator_type:{gpu}': 1})}'" if gpu else ""
        options += f" --head --dashboard-host={HEAD}" if name == "head" else f" --address={HEAD}:6379"
        script = f"""{plain_environment()}
export HOME=/tmp/home PATH=/opt/env/bin:$PATH; mkdir $HOME; cd
echo 'max_workers: 0' >ray_bootstrap_config.yaml  # or the head would look for a cloud's metadata
python -m ray.scripts.scripts start --block --disable-usage-stats --node-ip-address={address} {options}
"""
        self.hosts[name] = self.network.boot(name, address, script, env=TOKEN | LOGIN)

    def start(self, name, project, settings=(), *options):
        self.storage = Location(uri=f"s3://night/{uuid.uuid4().hex[:8]}", endpoint=self.endpoint)
        where = {"cluster.provider": "attach", "cluster.address": self.api.address, "cluster.logical_gpus": True}
        where |= {"storage.uri": self.storage.uri, "storage.endpoint": self.endpoint}
        (project / "slow.py").write_text(SLOW_MODEL)
        return started(name, where | dict(settings), *options, cwd=project, env=TOKEN)

    def whole_steps(self):
        folders = [self.storage.model_copy(update={"uri": file.uri.rpartition("/")[0]}) for file in self.manifests()]
        return sorted(StoredCheckpoint.at(folder).load()["position"]["step"] for folder in folders)

    def manifests(self):
        return [file for file in self.storage.files() if file.name == "manifest.json"]


@pytest.fixture(scope="module")
def _cluster(network, endpoint):
    return Cluster(network, endpoint)


@pytest.fixture
def cluster(_cluster):
    _cluster.mend()
    return _cluster


def test_the_whole_nightly_and_a_torchrun_job_run_across_hosts(cluster, tmp_path):
    (tmp_path / "ranks.py").write_text(
        "import torch, torch.distributed as dist\ndist.init_process_group('gloo')\n"
        "dist.all_reduce(total := torch.ones(1))\nprint({'ranks': int(total)})\ndist.destroy_process_group()"
    )
    (tmp_path / "nighttrain.yaml").write_text(
        "jobs: {mine: {run: python ranks.py, launcher: torchrun, metrics: {ranks: higher}}}"
    )
    with cluster.start("nightly", tmp_path, {"ingest.rows": 512, "ingest.repeats": 1, "p2p.sizes": "8,64k"}) as process:
        status, record, screen = ending(process)
    assert (status, {stage.status for stage in record.stages}) == (0, {"completed"}), screen
    assert record.stage("mine").metric("mine.ranks").value == 2
    assert record.environment["host"].startswith("train-")
    assert {packages["torch"] for packages in record.environment["installed"].values()} == {
        record.environment["packages"]["torch"]
    }
    assert not any("prefect" in packages for packages in record.environment["installed"].values())
    assert (cluster.api.unfinished_jobs(), cluster_leases(cluster.storage)) == ([], [])


@pytest.mark.extended
def test_a_node_that_cannot_reach_storage_is_named_before_the_first_stage(cluster, tmp_path):
    fault = cluster.hosts["data-0"].unable_to_reach(STORAGE)
    with fault, cluster.start("ingest/fixed", tmp_path, {"deadlines.retries": 0}) as process:
        status, record, screen = ending(process)
    assert (status, record.stages[0].status) == (1, "skipped"), screen
    assert "cannot read s3://night/" in record.failure.message
    assert f"(on data-0 ({cluster.hosts['data-0'].address}))" in record.failure.message


def drill(cluster, project, fault):
    """The fault comes once the first checkpoint is whole, and lasts until the run has ended."""
    with cluster.start("train/async", project, TRAINING) as process:
        wait_until(lambda: cluster.manifests() or process.poll() is not None, "the first checkpoint")
        began = time.monotonic()
        with fault:
            status, record, screen = ending(process)
    print(f"{screen}\nended {time.monotonic() - began:.0f} s after the fault")
    train = record.stage("train")
    assert status == 1, screen
    assert (train.failure.kind, train.seconds < TRAINING["deadlines.train_s"]) == ("infrastructure", True)
    assert read_run(cluster.storage, record.run_id).model_dump() == record.model_dump()
    assert cluster.whole_steps()[0] == 8
    return record, f"{train.failure.message} {train.failure.node}"


@pytest.mark.extended
def test_storage_cut_off_from_the_trainers(cluster, tmp_path):
    """Rank 0 may be on either."""
    with contextlib.ExitStack() as stack:

        @contextlib.contextmanager
        def fault():
            for name in ("train-0", "train-1"):
                stack.enter_context(cluster.hosts[name].unable_to_reach(STORAGE))
            yield

        record, told = drill(cluster, tmp_path, fault())
    assert "could not write s3://night/" in told
    assert record.stage("train").failure.node.startswith(("train-0 (", "train-1 ("))


@pytest.mark.extended
def test_a_host_cut_off_during_training(cluster, tmp_path):
    host = cluster.hosts["train-1"]
    _, told = drill(cluster, tmp_path, host.cut_off())
    assert f"train-1 ({host.address})" in told


@pytest.mark.extended
def test_the_head_cut_off_from_us(cluster, tmp_path):
    record, told = drill(cluster, tmp_path, cluster.hosts["head"].unable_to_reach(HERE))
    assert f"the Ray head at {cluster.api.address} does not answer" in told
    assert "nighttrain cluster reap" in record.failure.message
    nighttrain("cluster", "reap", cwd=tmp_path, env=TOKEN)
    wait_until(lambda: not cluster_leases(cluster.storage), "the lease to go", 120)
    assert cluster.api.unfinished_jobs() == []
