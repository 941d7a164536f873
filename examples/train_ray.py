"""An ordinary Ray Train script, which knows nothing of nighttrain. It learns where a point lies against a curve."""

import argparse
import tempfile
from pathlib import Path

import ray
import ray.train.torch
import torch
from ray.train import Checkpoint, ScalingConfig


def label(batch):
    points = torch.rand(len(batch["id"]), 2, generator=torch.Generator().manual_seed(int(batch["id"][0])))
    return {"point": points.numpy(), "is_above": (points[:, 1] > points[:, 0] ** 2).long().numpy()}


def train(config):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(2, 64), torch.nn.ReLU(), torch.nn.Linear(64, 2))
    model = ray.train.torch.prepare_model(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(config["epochs"]):
        for batch in ray.train.get_dataset_shard("train").iter_torch_batches(batch_size=64):
            loss = torch.nn.functional.cross_entropy(model(batch["point"]), batch["is_above"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with tempfile.TemporaryDirectory() as folder:
            checkpoint = None
            if ray.train.get_context().get_world_rank() == 0:
                torch.save(model.state_dict(), Path(folder, "model.pt"))
                checkpoint = Checkpoint.from_directory(folder)
            ray.train.report({"loss": loss.item()}, checkpoint=checkpoint)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    ray.init()
    ray.train.torch.TorchTrainer(
        train,
        train_loop_config={"epochs": arguments.epochs},
        scaling_config=ScalingConfig(num_workers=arguments.workers, use_gpu=True),
        datasets={"train": ray.data.range(6400, override_num_blocks=4).map_batches(label)},
    ).fit()
