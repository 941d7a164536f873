"""Each drill causes one fault on a real local cluster. Afterwards nothing may be running, and nothing whole lost."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import pytest

from nighttrain.cluster.lease import cluster_leases
from nighttrain.cluster.processes import MARKER
from nighttrain.results.attempts import read_run
from nighttrain.storage import Location
from nighttrain.train.checkpoints.store import StoredCheckpoint
from tests.support.commands import cluster_processes, ending, our_processes, started, wait_until
from tests.support.data import write_folders

CLUSTER = """
head_node: {instance_type: m5.xlarge}
worker_nodes:
  - {name: trainers, instance_type: p4d.24xlarge, min_nodes: 1, max_nodes: 1}
  - {name: data, instance_type: r6i.4xlarge, min_nodes: 1, max_nodes: 1}
"""
TRAIN_DEADLINE_S = 600
FAULT_STEP, CHECKPOINT_STEP = 6, 4


@dataclass
class Drill:
    """A training of three epochs of four steps, whose faults come when the first checkpoint is whole."""

    project: Path
    storage: Path
    settings: dict

    def plant(self, fault, step=FAULT_STEP, wait=True):
        awaited = f"{self.storage}\n{CHECKPOINT_STEP}" if wait else ""
        (self.project / f"triggers/{fault}-at-{step}").write_text(awaited)

    def start(self, settings=None, name="train/async", options=("--only", "train"), env=None):
        return started(name, self.settings | (settings or {}), *options, cwd=self.project, env=env)

    @contextlib.contextmanager
    def paused(self, process):
        """Training stands still inside."""
        flag = self.project / "triggers/paused"
        wait_until(lambda: flag.exists() or process.poll() is not None, "training to pause")
        assert flag.exists(), ending(process)[2]
        yield
        flag.unlink()

    def node(self, name):
        return [process for process, env in our_processes().items() if f"/{name}" in env.get(MARKER, "")]

    def end(self, process, storage=None):
        status, record, screen = ending(process)
        print(screen)
        storage = storage or Location(uri=str(self.storage))
        assert read_run(storage, record.run_id).model_dump() == record.model_dump()
        assert all(stage.seconds < TRAIN_DEADLINE_S for stage in record.stages)
        assert (cluster_processes(), cluster_leases(storage)) == ([], [])
        return status, record, " ".join(screen.split())

    def whole_steps(self, storage=None):
        files = (storage or Location(uri=str(self.storage))).files()
        folders = [
            file.model_copy(update={"uri": file.uri.rpartition("/")[0]})
            for file in files
            if file.name == "manifest.json"
        ]
        return sorted(StoredCheckpoint.at(folder).load()["position"]["step"] for folder in folders)


@pytest.fixture
def drill(served, project, tmp_path):
    (project / "cluster.yaml").write_text(CLUSTER)
    (project / ".gitignore").write_text("triggers/\n")  # or a fault that is planted would be a change of code
    settings = {
        "cluster.file": project / "cluster.yaml",
        "storage.uri": tmp_path / "storage",
        "data.path": write_folders(Location(uri=str(tmp_path / "photos")), train=60, val=12),
        "train.model": "theirs:Model",
        "train.batch_size": 8,
        "validation.fn": "inline",
        "checkpoint.keep_best": 9,
        "deadlines.train_s": TRAIN_DEADLINE_S,
    }
    return Drill(project, tmp_path / "storage", settings)
