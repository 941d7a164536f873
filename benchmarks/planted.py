"""A training with known sleeps in its loader, its step and its save. It times them itself, and reports the result."""

import argparse
import json
import tempfile
import time

import torch
import torch.distributed as dist


class Rows(torch.utils.data.Dataset):
    def __init__(self, steps, sleep_s):
        self.steps, self.sleep_s = steps, sleep_s

    def __len__(self):
        return self.steps

    def __getitem__(self, index):
        time.sleep(self.sleep_s)
        return torch.ones(4)


def slowly(batch, sleep_s):
    time.sleep(sleep_s)
    return batch


def train(options, batches, report):
    rank = dist.get_rank()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    marks, waited, saving = [], 0, 0
    for _ in range(options.epochs):
        asked = time.perf_counter()
        for _ in batches():
            waited += time.perf_counter() - asked
            time.sleep(options.step_s + (options.lag_s if rank == 1 else 0))
            model(torch.ones(4)).sum().backward()
            optimizer.step()
            marks.append((asked := time.perf_counter(), waited))
        waited += time.perf_counter() - asked
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            torch.save(model.state_dict(), f"{folder}/{rank}.pt")
            time.sleep(options.save_s)
            report({"rank": rank}, folder)
        saving += time.perf_counter() - start

    warm_up = len(marks) // 10
    (start, waited_before), (end, waited) = marks[warm_up - 1], marks[-1]
    timed = torch.tensor([(len(marks) - warm_up) / (end - start), (waited - waited_before) / (end - start), saving])
    dist.all_reduce(timed, dist.ReduceOp.MAX)
    report(dict(zip(["own/rate", "own/share", "own/saving"], timed.tolist(), strict=True)), None)


def with_ray(options):
    import ray.train.torch

    def report(metrics, folder):
        ray.train.report(metrics, checkpoint=folder and ray.train.Checkpoint.from_directory(folder))

    def batches():
        return ray.train.get_dataset_shard("train").iter_batches(batch_size=1, prefetch_batches=0)

    rows = ray.data.range(2 * options.steps, override_num_blocks=2 * options.steps)
    ray.train.torch.TorchTrainer(
        lambda: train(options, batches if options.loader == "ray" else loader(options), report),
        scaling_config=ray.train.ScalingConfig(num_workers=2),
        datasets={"train": rows.map_batches(slowly, fn_args=[options.load_s], batch_size=1)},
    ).fit()


def loader(options):
    return lambda: torch.utils.data.DataLoader(Rows(options.steps, options.load_s))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("launcher")
    parser.add_argument("--loader", default="torch")
    for name, default in dict(epochs=3, steps=20, load_s=0.02, step_s=0.03, save_s=0.5, lag_s=0.0).items():  # noqa: C408
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options = parser.parse_args()
    if options.launcher == "ray":
        with_ray(options)
    else:
        dist.init_process_group("gloo")
        train(options, loader(options), lambda metrics, _: print(json.dumps(metrics)))
        dist.destroy_process_group()
