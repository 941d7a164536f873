"""Runs ranks in real processes, forked from a server that has already paid for importing torch."""

import multiprocessing
import os
import time
from contextlib import contextmanager

import torch
from torch.distributed import PrefixStore

from nighttrain.cluster.jobs.rendezvous import host_store, join_store
from nighttrain.p2p.run import RankContext, run_rank
from nighttrain.p2p.settings import P2PSettings
from nighttrain.p2p.transports import Endpoint, find_factory

TIMEOUT_S = 120
CPU = torch.device("cpu")
QUICK = {"sizes": [4, 70_001], "iterations": 5, "warmup": 1, "channels": [1, 3], "signal_count": 15}

FORK = multiprocessing.get_context("forkserver")
FORK.set_forkserver_preload(
    [
        "nighttrain.p2p.run",
        "nighttrain.p2p.command",
        "nighttrain.cluster.jobs.rendezvous",
        "torch.distributed.run",
        "pytest",
    ]
)


def _answer(pipe, function, arguments):
    try:
        pipe.send(function(*arguments))
    except Exception as error:
        pipe.send(error)


@contextmanager
def started(function, arguments_of_each):
    """Yields a (process, pipe) for each call."""
    running = []
    try:
        for arguments in arguments_of_each:
            ours, theirs = FORK.Pipe(duplex=False)
            process = FORK.Process(target=_answer, args=(theirs, function, arguments))
            process.start()
            theirs.close()
            running.append((process, ours))
        yield running
    finally:
        for process, _ in running:
            process.kill()
            process.join()


def outcome(pipe):
    """What the call returned or raised, or "died"."""
    assert pipe.poll(TIMEOUT_S), "a rank hangs"
    try:
        return pipe.recv()
    except EOFError:
        return "died"


def outcomes(function, arguments_of_each, only=None):
    with started(function, arguments_of_each) as running:
        return [outcome(pipe) for rank, (_, pipe) in enumerate(running) if only is None or rank in only]


def _device(rank, on_gpus):
    return torch.device("cuda", rank % torch.cuda.device_count()) if on_gpus else CPU


def _rank(benchmark, settings, port, rank, nodes, on_gpus, environment):
    os.environ.update(environment)
    cpu_before, started_at = time.process_time(), time.monotonic()
    store = join_store("127.0.0.1", port, TIMEOUT_S)
    context = RankContext(store, rank, len(nodes), nodes[rank], _device(rank, on_gpus))
    result = run_rank(benchmark, settings, context, progress=lambda fraction, text: None)
    return result or {"cpu_s": time.process_time() - cpu_before, "wall_s": time.monotonic() - started_at}


def run_ranks(benchmark, nodes="aa", only=None, on_gpus=False, environment=(), **settings):
    """Each rank's outcome. `nodes` names the node of each rank."""
    store = host_store("127.0.0.1", TIMEOUT_S)
    chosen = P2PSettings(**QUICK | settings)
    return outcomes(
        _rank, [(benchmark, chosen, store.port, rank, nodes, on_gpus, environment) for rank in range(len(nodes))], only
    )


def run(benchmark, nodes="aa", **settings):
    """Rank 0's result."""
    every = run_ranks(benchmark, nodes, **settings)
    for each in every:
        if isinstance(each, Exception):
            raise each
    return every[0]


def meet(store, name, side):
    store.set(f"{name}/{side}", "")
    store.wait([f"{name}/{1 - side}"])


def end_of_pair(script, transport, settings, port, side):
    store = join_store("127.0.0.1", port, TIMEOUT_S)
    meet(store, "started", side)
    device = _device(side, transport in ("nccl", "cuda"))
    if device.type == "cuda":
        torch.cuda.set_device(device)
    end = find_factory(transport)(Endpoint(PrefixStore("pair", store), side, side, 1 - side, device, settings))
    result = script(end, side)
    meet(store, "finished", side)
    end.close()
    return result


def run_pair(script, transport, only=None, **settings):
    """The outcomes of `script(transport, side)` at both ends of a connection."""
    store = host_store("127.0.0.1", TIMEOUT_S)
    return outcomes(
        end_of_pair, [(script, transport, P2PSettings(**settings), store.port, side) for side in (0, 1)], only
    )
