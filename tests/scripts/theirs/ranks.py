"""Ranks that go wrong: `ranks.py LAUNCHER FAULT`."""

import contextlib
import os
import signal
import sys
import time

launcher, fault = sys.argv[1:]


def train():
    import torch
    import torch.distributed as dist

    if not dist.is_initialized():
        dist.init_process_group("gloo")
    if dist.get_rank() == 1:
        print("rank 1 is about to go wrong")
        if fault == "raises":
            raise KeyError("no such column")
        if fault == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "hangs":
            time.sleep(3600)
    dist.all_reduce(torch.ones(1))


if launcher == "torchrun":
    train()
else:
    import ray.train.torch

    ray.init(runtime_env={"py_modules": ["library"], "env_vars": {"THEIRS": "1"}})
    selector = {"ray-subcluster": "data"} if fault == "strays" else None
    scaling = ray.train.ScalingConfig(num_workers=2, label_selector=selector)
    with contextlib.suppress(ray.train.TrainingFailedError):
        ray.train.torch.TorchTrainer(train, scaling_config=scaling).fit()
