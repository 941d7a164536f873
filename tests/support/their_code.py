"""A user's module. Tests copy it into a project folder as `theirs.py`, beside a `helper.py` that it imports."""

import os
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import torch
from helper import TRIGGERS
from torch import nn

from nighttrain.cluster.processes import MARKER
from nighttrain.record import Check, Metric


class Model(nn.Module):
    """Draws from every generator, ties two layers, and dies at the step that a trigger file names."""

    def __init__(self, classes):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(2))
        self.first, self.second, self.last = nn.Linear(32, 32), nn.Linear(32, 32), nn.Linear(32, classes)
        self.second.weight = self.first.weight
        self.register_buffer("steps", torch.tensor(0))

    def forward(self, images):
        hidden = self.features(images).view(len(images), -1)
        if self.training:
            self.steps += 1
            obey_triggers(int(self.steps))
            hidden = nn.functional.dropout(hidden, 0.2) + 0.01 * (random.gauss(0, 1) + np.random.normal())
        return self.last(self.second(self.first(hidden).relu()))


def obey_triggers(step):
    """A trigger `FAULT-at-STEP` may name a storage folder and a step, whose checkpoint it then waits for."""
    for trigger in Path(TRIGGERS).glob(f"*-at-{step}") if torch.distributed.get_rank() == 1 else []:
        storage, _, wanted = trigger.read_text().partition("\n")
        while storage and not list(Path(storage).rglob(f"step-{int(wanted):07}/manifest.json")):
            time.sleep(0.1)
        trigger.unlink()
        cause_fault(trigger.name.partition("-at-")[0])


def cause_fault(fault):
    match fault:
        case "raise":
            print("My token is", os.environ.get("HF_TOKEN"))
            raise ValueError(f"my model is broken {os.environ.get('HF_TOKEN', '')}".strip())
        case "ecc":
            raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
        case "trainer":
            os.kill(os.getpid(), signal.SIGKILL)
        case "node":
            # From outside, since this process may die before the rest of its node.
            program = f"from nighttrain.cluster.processes import kill_marked; kill_marked({os.environ[MARKER]!r})"
            subprocess.run([sys.executable, "-c", program], start_new_session=True)
            os.kill(os.getpid(), signal.SIGKILL)
        case "freeze":
            os.kill(os.getpid(), signal.SIGSTOP)
        case "memory":
            limit = psutil.Process().memory_info().vms + (200 << 20)  # on this one process
            resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
            torch.empty(1 << 30, dtype=torch.uint8)
        case "pause":
            Path(TRIGGERS, "paused").touch()
            while Path(TRIGGERS, "paused").exists():
                time.sleep(0.1)


class Heavy(Model):
    """Its checkpoints take 8 MB each."""

    def __init__(self, classes):
        super().__init__(classes)
        self.register_buffer("ballast", torch.zeros(2_000_000))


def whereabouts(context):
    import nighttrain

    return [
        Metric(name="answer", value=42, unit="", better="higher"),
        Check(name="where nighttrain is", passed=True, detail=nighttrain.__file__),
    ]


def wait_for_a_tpu(context):
    import ray

    ray.get(ray.remote(resources={"TPU": 1})(lambda: None).remote())


def score(checkpoint, *, load_model, batches, step, **context):
    with checkpoint.as_directory() as folder:
        assert torch.load(Path(folder, "state.pt"), weights_only=True)["position"]["step"] == step
    model = load_model()
    hits = torch.cat([model(images).argmax(1) == labels for images, labels in batches()])
    return {"accuracy": hits.double().mean(), "rows": len(hits), "process": os.getpid()}


def misbehave(checkpoint, *, step, **context):
    match step:
        case 2:
            raise ValueError("my metric is broken")
        case 4:
            return {"accuracy": float("nan")}
        case 6:
            return {}
        case 8:
            os._exit(1)
        case 10:
            return {"accuracy": 0.5}
    return time.sleep(3600)


def raise_at_the_end(checkpoint, *, epoch, step, **context):
    if epoch == 2:
        raise ValueError("my metric is broken")
    return {"accuracy": step / 100}


def write(state, uri, *, endpoint, region, **context):
    if not uri.startswith("s3://"):
        return torch.save(state, f"{uri}/state.pt")
    from s3torchconnector import S3Checkpoint, S3ClientConfig

    checkpoints = S3Checkpoint(region, endpoint, S3ClientConfig(force_path_style=True))
    with checkpoints.writer(f"{uri}/state.pt") as file:
        return torch.save(state, file)
