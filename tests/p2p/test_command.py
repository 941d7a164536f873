"""The entry points as torchrun starts them, but on a store that listens on loopback only."""

import io
import os
import re
import runpy
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout

import pytest
from torch.distributed.run import get_args_parser

from nighttrain.cluster.jobs.rendezvous import host_store
from nighttrain.p2p.command import option_parser
from nighttrain.record import StageResult
from tests.p2p.ranks import TIMEOUT_S, outcomes

QUICK = {"sendrecv": "--sizes 8 64k --iterations 5 --warmup 1", "signal": "--channels 1,2 --signal-count 10 --warmup 1"}


def _as_rank(benchmark, arguments, port, rank, world_size):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(world_size), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    os.environ["TORCHELASTIC_USE_AGENT_STORE"] = "True"
    sys.argv[1:] = arguments.split()
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err, pytest.raises(SystemExit) as end:
        runpy.run_module(f"nighttrain.p2p.{benchmark}", run_name="__main__")
    assert not {"ray", "prefect"} & sys.modules.keys()
    return end.value.code, out.getvalue(), err.getvalue()


def launch(benchmark, arguments, world_size=2):
    store = host_store("127.0.0.1", TIMEOUT_S)
    arguments = f"{QUICK[benchmark]} {arguments}"
    return outcomes(_as_rank, [(benchmark, arguments, store.port, rank, world_size) for rank in range(world_size)])


@pytest.mark.parametrize("benchmark", ["sendrecv", "signal"])
def test_json_is_all_of_stdout(benchmark):
    (status, out, _), other = launch(benchmark, "--json --node-name here")
    result = StageResult.model_validate_json(out)
    assert (status, result.name, result.status) == (0, benchmark, "completed")
    assert result.metric(f"{benchmark}.latency_us", transport="shm", link="here/0:here/1").value > 0
    assert other[:2] == (0, "")


def test_a_failed_check_prints_the_table_and_exits_1():
    (status, out, _), _ = launch("sendrecv", "--transports tests.p2p.faulty:DropsAByte")
    assert status == 1
    assert all(text in out for text in ("p99 (µs)", "64 KiB", "WRONG", "FAILED"))


def test_a_lost_peer_exits_1_with_a_failed_result():
    (status, out, _), _ = launch("sendrecv", "--json --transports tests.p2p.faulty:Dies")
    assert (status, StageResult.model_validate_json(out).failure.kind) == (1, "infrastructure")


def test_one_rank_exits_2():
    [(status, _, err)] = launch("signal", "", world_size=1)
    assert status == 2
    assert "at least two ranks" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("nighttrain.p2p.sendrecv --sizes 8 1parsec", "--sizes 8 1parsec: "), ("nighttrain.p2p.signal", "torchrun")],
)
def test_bad_input_exits_2_with_one_line(arguments, message):
    done = subprocess.run([sys.executable, "-m", *arguments.split()], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    [line] = done.stderr.splitlines()
    assert message in line


@pytest.mark.parametrize("benchmark", ["sendrecv", "signal"])
def test_torchrun_passes_every_option_on(benchmark):
    """It refuses an option of ours that could be short for two of its own, such as --node."""
    options = [
        *sorted(set(re.findall(r"--[a-z-]+", option_parser(benchmark, "").format_usage()))),
        "--node-name",
        "--json",
    ]
    assert get_args_parser().parse_args(["-m", "module", *options]).training_script_args == options
