"""Where the observer meets Python, torch and Ray. Each private name that it relies on is here."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import json
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

from . import steering
from .config import (
    DATA,
    JOB_CONFIG,
    LEAKS,
    LOOPBACK,
    MARKER,
    PLACING,
    RANKS,
    REPORTS,
    SAVES,
    STEPS,
    STRAGGLERS,
    VARIABLE,
    Config,
)
from .patching import Patcher
from .process import Process

Function = Callable[..., Any]


def install() -> None:
    process = Process(Config(**json.loads(os.environ[VARIABLE])))
    os.register_at_fork(after_in_child=process.restart)
    os.environ[MARKER] = process.config.job_id  # it marks a Ray worker's children; Ray ends the worker itself
    if process.config.emulated:  # even on CPUs an optimizer starts CUDA if it can, on what may be somebody's real GPU
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    patcher = Patcher(process.missing_hooks)
    sys.meta_path.insert(0, patcher)
    hook_libraries(patcher, process)
    if process.is_launched:
        process.offer_stacks()
        _watch_the_exit(patcher, process)


def hook_libraries(patcher: Patcher, process: Process) -> None:
    wrap, train = patcher.wrap, "ray.train.v2._internal.execution"
    fetching, saving = partial(process.during, "fetch"), partial(process.during, "save")
    synchronising = partial(process.during, "synchronise")

    patcher.on_import("torch.optim.optimizer", STEPS, lambda it: it.register_optimizer_step_post_hook(process.step))
    patcher.on_import("torch._dynamo", STEPS, partial(_hide_from_dynamo, process))
    wrap("torch.utils.data.dataloader:DataLoader.__iter__", DATA, fetching)
    wrap("torch.utils.data.dataloader:_BaseDataLoaderIter.__next__", DATA, fetching)
    wrap("ray.data.iterator:DataIterator._iter_batches", DATA, partial(_TimedBatches, process))
    wrap("torch.serialization:save", SAVES, saving)
    wrap("torch.distributed.checkpoint.state_dict_saver:save", SAVES, saving)
    wrap("torch.distributed.checkpoint.state_dict_saver:async_save", SAVES, saving)
    wrap("safetensors.torch:save_file", SAVES, saving)
    wrap("torch.autograd:backward", STRAGGLERS, synchronising)
    wrap("torch.nn.parallel.distributed:DistributedDataParallel._sync_buffers", STRAGGLERS, synchronising)
    wrap(f"{train}.context:TrainContext.report", REPORTS, partial(_report, process))
    wrap(f"{train}.worker_group.thread_runner:ThreadRunner.run", RANKS, partial(_run_rank, process))
    wrap("ray._private.worker:init", RANKS, partial(_connect, process))
    wrap("ray.actor:ActorClass._remote", LEAKS, partial(_create_actor, process))

    trainer = "ray.train.v2.api.data_parallel_trainer:DataParallelTrainer.__init__"
    options = "ray.data._internal.execution.interfaces.execution_options:ExecutionOptions.__init__"
    wrap(trainer, PLACING, partial(_after_init, process, PLACING, steering.place_trainer))
    wrap(options, PLACING, partial(_after_init, process, PLACING, steering.place_data_tasks))
    if process.config.is_rehearsal:
        wrap("torch.distributed.rendezvous:_create_c10d_store", LOOPBACK, steering.FileRendezvous(process.config))
        wrap("torch.distributed.launcher.api:launch_agent", LOOPBACK, steering.refuse_torchrun)


def _hide_from_dynamo(process: Any, dynamo: Any) -> None:
    """torch.compile would trace the observer and all that it calls, and recompile whenever a counter moves."""
    dynamo.trace_rules.add(__package__)
    process.send, process.offer_stacks = dynamo.disable(process.send), dynamo.disable(process.offer_stacks)


class _TimedBatches:
    def __init__(self, process: Process, original: Function, /, *args: Any, **kwargs: Any) -> None:
        self._process = process
        self._batches: Iterable[Any] = original(*args, **kwargs)

    def __iter__(self) -> Iterator[Any]:
        batches = iter(self._batches)
        while (batch := self._process.during("fetch", next, batches, self)) is not self:
            yield batch


def _report(process: Process, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    has_checkpoint = False
    with _guarded(process, REPORTS):
        given = dict(zip(("self", "metrics", "checkpoint"), args)) | kwargs  # noqa: B905
        has_checkpoint = given.get("checkpoint") is not None
        process.status["values"].update({str(name): _plain(value) for name, value in given["metrics"].items()})
    return process.during("report a checkpoint" if has_checkpoint else "synchronise", original, *args, **kwargs)


def _plain(value: Any) -> float | str:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return f"{value!r:.60}"


def _run_rank(process: Process, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    if kwargs or len(args) != 2:
        process.missing_hooks["the arguments of ThreadRunner.run"] = RANKS
        return original(*args, **kwargs)
    runner, train_function = args

    def observed_rank() -> Any:
        with _guarded(process, RANKS):
            context = sys.modules["ray.train"].get_context()
            os.environ.setdefault("RANK", str(context.get_world_rank()))  # only TorchTrainer sets it
            process.status["trainer"], process.thread = context.get_experiment_name(), threading.get_ident()
            builtins.print = partial(_print, process, builtins.print)
            process.offer_stacks()
            process.send(wait=True)
        try:
            result = train_function()
        except BaseException as error:
            process.end(error)
            raise
        process.end(None)
        return result

    return original(runner, observed_rank)


def _print(process: Process, original: Function, /, *args: Any, **kwargs: Any) -> None:
    """Ray forwards a worker's output late, and may lose its end."""
    original(*args, **kwargs)
    if args and isinstance(args[-1], (str, dict)) and (line := str(args[-1]).rstrip()).endswith("}"):
        process.status["lines"].append(line)
    process.send_if_due()


def _connect(process: Process, original: Function, /, *args: Any, **options: Any) -> Any:
    """The script's own `py_modules` would replace ours, and its workers would go unobserved."""
    with _guarded(process, RANKS):
        if JOB_CONFIG in os.environ and (theirs := (options.get("runtime_env") or {}).get("py_modules")):
            ours = json.loads(os.environ[JOB_CONFIG])["runtime_env"]["py_modules"]
            options["runtime_env"] = {**options["runtime_env"], "py_modules": [*theirs, *ours]}
    return original(*args, **options)


def _create_actor(process: Process, original: Function, /, *args: Any, **options: Any) -> Any:
    """A detached actor would outlive the job. Ray's own serve the whole cluster, and are left alone."""
    with _guarded(process, LEAKS):
        if options.get("lifetime") == "detached" and not args[0].__ray_actor_class__.__module__.startswith("ray."):
            if name := options.get("name"):
                namespace = options.get("namespace") or sys.modules["ray"].get_runtime_context().namespace
                process.status["detached"].append((namespace, name))
                process.send()
            else:  # no later driver could find it
                options["lifetime"] = None
    return original(*args, **options)


def _after_init(
    process: Process, purpose: str, act: Function, original: Function, /, *args: Any, **kwargs: Any
) -> None:
    original(*args, **kwargs)
    with _guarded(process, purpose):
        act(process, args[0])


@contextlib.contextmanager
def _guarded(process: Process, purpose: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, ImportError) as error:
        process.missing_hooks[f"{type(error).__name__}: {error}"] = purpose


def _watch_the_exit(patcher: Patcher, process: Process) -> None:
    """A parent may ignore how its child ended, so each process says so itself."""
    exits: list[tuple[SystemExit, FrameType, int]] = []

    def end(error: BaseException | None) -> None:
        # A probe such as `python -c "import apex"` may fail, and so may a tool that is installed.
        script = Path(sys.argv[0] if sys.argv else "").absolute()
        is_theirs = process.timeline.steps or (script.is_file() and "working_dir_files" in script.parts)
        process.end(error if is_theirs else None)

    def at_exit() -> None:
        # If the outermost frame has got any further since `sys.exit`, the script caught that exit.
        uncaught = [error for error, frame, instruction in exits if frame.f_lasti == instruction]
        end(getattr(sys, "last_value", None) or next(iter(uncaught), None))

    def exit_(original: Function, code: object = None) -> None:
        try:
            original(code)
        except SystemExit as error:
            *_, (outermost, _line) = traceback.walk_stack(sys._getframe())
            exits[:] = [(error, outermost, outermost.f_lasti)] if code else []
            raise

    def exit_at_once(original: Function, status: int) -> None:  # as multiprocessing ends a child
        end(SystemExit(status) if status else None)
        original(status)

    atexit.register(at_exit)
    patcher.wrap("sys:exit", RANKS, exit_)
    patcher.wrap("os:_exit", RANKS, exit_at_once)
