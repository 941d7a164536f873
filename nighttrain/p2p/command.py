"""The command line of the benchmarks, for torchrun or any launcher that sets RANK, WORLD_SIZE and MASTER_*."""

import argparse
import os
import socket
import sys
from contextlib import redirect_stdout
from datetime import timedelta
from pathlib import Path

from pydantic import ValidationError

from nighttrain.common.text import aligned
from nighttrain.errors import InfrastructureError, InputError, NighttrainError
from nighttrain.p2p.settings import Benchmark, P2PSettings
from nighttrain.record import Failure, StageResult, Table

_LAUNCHER_VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_LISTS = {"transports", "sizes", "directions", "channels", "patterns", "operations"}
_FOR_BOTH = {"transports", "pairs", "warmup", "slow_factor", "timeout_s"}
_FOR_SIGNAL = {"channels", "patterns", "signal_count"}
_USED = {
    "sendrecv": P2PSettings.model_fields.keys() - _FOR_SIGNAL - {"operations"},
    "signal": _FOR_BOTH | _FOR_SIGNAL,
    "collectives": _FOR_BOTH - {"pairs"} | {"operations", "sizes", "iterations", "bytes_per_size"},
}


def main(benchmark: Benchmark) -> int:
    """Returns the exit status: 0 done, 1 the benchmark failed, 2 bad input."""
    parser = option_parser(benchmark, f"Measures {benchmark} between the ranks that torchrun starts.")
    parser.add_argument("--node-name", default=socket.gethostname(), help="This node's name. Default: the host name.")
    parser.add_argument("--json", action="store_true", help="Write the result to stdout as JSON, and nothing else.")
    if benchmark != "collectives":
        parser.add_argument("--table", type=Path, help="Write every link's latencies to this Parquet file.")
    options = parser.parse_args()
    try:
        with redirect_stdout(sys.stderr):  # a user's transport may print
            result = _run(benchmark, settings_from(options), options.node_name, getattr(options, "table", None))
    except NighttrainError as error:
        # Each rank says it: torchrun ends the others when the first exits, and that may not be rank 0.
        print(f"error: {error}", file=sys.stderr)
        if isinstance(error, InputError):
            return 2
        if options.json and os.environ["RANK"] == "0":
            failed = StageResult(name=benchmark, failure=Failure.of(error, "infrastructure"))
            print(failed.model_dump_json(), flush=True)
        return 1
    if result is None:
        return 0
    if options.json:
        print(result.model_dump_json(), flush=True)
    else:
        _print_result(result)
    return 0 if result.status == "completed" else 1


def option_parser(benchmark: Benchmark, description: str | None) -> argparse.ArgumentParser:
    """An option for each setting that the benchmark uses."""
    parser = argparse.ArgumentParser(
        prog=f"torchrun --nproc-per-node 2 -m nighttrain.p2p.{benchmark}", description=description, allow_abbrev=False
    )
    for name, field in P2PSettings.model_fields.items():
        if name in _USED[benchmark]:
            default = ",".join(map(str, field.default)) if isinstance(field.default, list) else field.default
            help_text = f"{field.description}{'' if default is None else f' Default: {default}.'}"
            parser.add_argument(_option(name), nargs="+" if name in _LISTS else None, metavar="VALUE", help=help_text)
    return parser


def settings_from(options: argparse.Namespace) -> P2PSettings:
    given = {name: value for name, value in vars(options).items() if name in P2PSettings.model_fields and value}
    try:
        return P2PSettings.model_validate(given)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        problem = error["msg"].removeprefix("Value error, ")
        if error["loc"]:
            value = given[name := str(error["loc"][0])]
            problem = f"{_option(name)} {' '.join(value) if name in _LISTS else value}: {problem}"
        raise InputError(problem) from None


def print_table(table: Table) -> None:
    print(table.title, aligned([table.columns, *table.rows], right=range(1, len(table.columns))), "", sep="\n")


def _option(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"


def _print_result(result: StageResult) -> None:
    for table in result.tables:
        print_table(table)
    for check in result.checks:
        print(f"{'passed' if check.passed else 'FAILED'}  {check.name}: {check.detail}")
    print(*result.notes, result.summary, sep="\n", flush=True)


def _run(benchmark: Benchmark, settings: P2PSettings, node: str, table: Path | None) -> StageResult | None:
    if missing := [name for name in _LAUNCHER_VARIABLES if not os.environ.get(name)]:
        raise InputError(
            f"{missing[0]} is not set; start this with: torchrun --nproc-per-node 2 -m nighttrain.p2p.{benchmark}"
        )

    # torch takes seconds to import, so it comes after everything that can be refused without it.
    import torch
    import torch.distributed as dist

    from nighttrain.p2p.run import RankContext, run_rank

    try:
        store, rank, world_size = next(dist.rendezvous("env://", timeout=timedelta(seconds=settings.timeout_s)))
    except ValueError as error:
        raise InputError(f"{', '.join(_LAUNCHER_VARIABLES)} do not describe a rank: {error}") from error
    except RuntimeError as error:
        raise InfrastructureError(f"not all ranks joined the rendezvous: {str(error).splitlines()[0]}") from error
    gpus = torch.cuda.device_count()
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", rank)) % gpus) if gpus else torch.device("cpu")
    # torchrun keeps its store when it restarts the ranks, with whatever the failed attempt left there.
    attempt = dist.PrefixStore(f"attempt-{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)

    def progress(fraction: float, text: str) -> None:
        if fraction < 1:
            print(f"{fraction:4.0%} {text}", file=sys.stderr)

    return run_rank(
        benchmark,
        settings,
        RankContext(attempt, rank, world_size, node, device),
        progress,
        table.write_bytes if table else None,
    )
