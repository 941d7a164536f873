"""An ordinary torchrun script. It prints its loss as JSON lines, and saves where the environment says."""

import json
import os

import torch
import torch.distributed as dist
from pyarrow.fs import FileSystem
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

CHECKPOINTS = os.environ.get("NIGHTTRAIN_CHECKPOINT_DIR", "/tmp")


def main():
    has_gpu = torch.cuda.is_available()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if has_gpu else torch.device("cpu")
    dist.init_process_group("nccl" if has_gpu else "gloo", device_id=device if has_gpu else None)

    torch.manual_seed(0)
    points = torch.rand(6400, 2)
    rows = TensorDataset(points, (points[:, 1] > points[:, 0] ** 2).long())
    sampler = DistributedSampler(rows)
    model = torch.nn.Sequential(torch.nn.Linear(2, 64), torch.nn.ReLU(), torch.nn.Linear(64, 2))
    model = DistributedDataParallel(model.to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)

    for epoch in range(2):
        sampler.set_epoch(epoch)
        for inputs, labels in DataLoader(rows, batch_size=64, sampler=sampler):
            loss = torch.nn.functional.cross_entropy(model(inputs.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if dist.get_rank() == 0:
            print(json.dumps({"epoch": epoch, "loss": loss.item()}))
            save(model.module.state_dict(), f"{CHECKPOINTS}/epoch-{epoch}.pt")
    dist.destroy_process_group()


def save(state, place):
    filesystem, path = FileSystem.from_uri(place)  # a folder, or s3://
    with filesystem.open_output_stream(path) as file:
        torch.save(state, file)


if __name__ == "__main__":
    main()
