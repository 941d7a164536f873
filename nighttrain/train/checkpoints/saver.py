"""Saves checkpoints from inside a Ray Train worker, in each of Train's three upload modes."""

import queue
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

import ray.train
import torch
import torch.distributed as dist
from ray.train import Checkpoint, CheckpointUploadMode

from nighttrain.cluster.jobs.failures import Failed, failure_of
from nighttrain.common.user_code import blaming, load_function
from nighttrain.errors import UserCodeError
from nighttrain.storage import Location, retry
from nighttrain.train.checkpoints.manifest import STATE_FILE, Manifest
from nighttrain.train.checkpoints.parts import Files, OwnShards, Part, WholeFile, Writers
from nighttrain.train.checkpoints.snapshot import Snapshot
from nighttrain.train.checkpoints.store import VALIDATION_FILE, StoredCheckpoint, folder_name, write_manifest
from nighttrain.train.checkpoints.transfer import CHUNK_BYTES, naming_failures, read_file, write_file
from nighttrain.train.checkpoints.uploads import MARKER, upload_with_retries
from nighttrain.train.settings import CheckpointSettings

WhenDurable = Callable[[StoredCheckpoint], None]


@dataclass
class Timing:
    step: int
    began_at: float
    blocked_s: float = 0.0
    durable_s: float = 0.0


class Saver:
    """Every rank calls `save`, since Train's `report` is a barrier. Without shards, rank 0 alone writes."""

    def __init__(
        self,
        folder: Location,
        settings: CheckpointSettings,
        validate: bool,
        check: Callable[[dict[str, Any]], None] = lambda state: None,
        is_sharded: bool = False,
    ) -> None:
        """`folder` must be the Train run's own. `check` raises for a state that must not be stored."""
        self._folder, self._settings, self._validate, self._check = folder, settings, validate, check
        self._is_first = ray.train.get_context().get_world_rank() == 0
        self._writes = self._is_first or is_sharded
        self._part: Callable[[dict[str, Any]], Part] = WholeFile
        if is_sharded:
            self._part = partial(OwnShards, group=cast(dist.ProcessGroup, dist.new_group(backend="gloo")))
        self._filesystem = ray.train.get_context().get_storage().storage_filesystem
        self._snapshots = [Snapshot() for _ in range(settings.in_flight if settings.mode == "async" else 0)]
        self._on_cpu = Snapshot() if not self._snapshots and torch.cuda.is_initialized() else None
        self._free: queue.LifoQueue[Snapshot] = queue.LifoQueue()
        for snapshot in self._snapshots:
            self._free.put(snapshot)
        # In order, as the ranks must meet. Two at once would end no sooner, and double the S3 client's buffers.
        self._uploads = ThreadPoolExecutor(1, thread_name_prefix="checkpoint")
        self._error: Exception | None = None
        self.timings: list[Timing] = []

    @property
    def is_uploading(self) -> bool:
        return self._free.qsize() < len(self._snapshots)

    def allocate(self, state: dict[str, Any]) -> None:
        """Call once the optimiser has its state, so that no checkpoint waits for memory."""
        if self._writes:
            for snapshot in [self._on_cpu] if self._on_cpu else self._snapshots:
                snapshot.take(state)

    def save(self, state: Callable[[], dict[str, Any]], manifest: Manifest, when_durable: WhenDurable) -> None:
        timing, began = Timing(manifest.step, time.time()), time.perf_counter()
        folder = self._folder / folder_name(manifest.step)
        checkpoint = Checkpoint(folder.path, self._filesystem)
        report = partial(ray.train.report, manifest.metrics, checkpoint_dir_name=folder.name, validation=self._validate)
        if not self._is_first:
            # In the default mode this would wait for Train's controller to collect the previous report.
            as_other = partial(report, validation=False, checkpoint_upload_mode=CheckpointUploadMode.ASYNC)
            report = partial(_report_nothing, as_other)
        is_async, committed = self._settings.mode == "async", list[StoredCheckpoint]()

        def commit(part: Part, upload: Callable[[], Files]) -> Checkpoint:
            whole = manifest.model_copy(update={"files": part.complete(upload, folder)})
            if self._is_first:
                write_manifest(folder, whole)
                timing.durable_s = time.perf_counter() - began
                (when_durable if is_async else committed.append)(StoredCheckpoint(folder, whole))
            return checkpoint

        live = state()
        if not self._writes:
            report()
        elif is_async:
            self._save_behind(live, folder, commit, partial(report, checkpoint))
        elif self._settings.mode == "sync":
            part = self._part(self._checked_on_cpu(live))
            with tempfile.TemporaryDirectory(prefix="nighttrain-checkpoint-") as local:
                upload = partial(commit, part, partial(_stream, _on_disk(part.writers, Path(local)), folder))
                report(Checkpoint.from_directory(local), checkpoint_upload_fn=lambda *_: upload())
                if not self._is_first:  # Train calls the function only where it was given a checkpoint
                    upload()
        else:
            part, name = self._part(live := self._checked_on_cpu(live)), self._settings.fn
            by_user = partial(_write_by_user, name, live, folder, manifest) if name else None
            commit(part, by_user or partial(_stream, part.writers, folder))
            report(checkpoint, checkpoint_upload_mode=CheckpointUploadMode.NO_UPLOAD)
        timing.blocked_s = time.perf_counter() - began
        self.timings.append(timing)
        for stored in committed:  # after the timing, since pruning reads other checkpoints back
            when_durable(stored)

    def finish(self) -> None:
        """Waits for the last upload, and raises if any failed."""
        for snapshot in [self._next_free() for _ in self._snapshots]:
            self._free.put(snapshot)

    def _checked_on_cpu(self, live: dict[str, Any]) -> dict[str, Any]:
        """A file of CUDA tensors does not load plainly on a machine without that GPU."""
        state = self._on_cpu.take(live) if self._on_cpu else live
        self._check(state)
        return state

    def _save_behind(
        self,
        live: dict[str, Any],
        folder: Location,
        commit: Callable[[Part, Callable[[], Files]], Checkpoint],
        report: Callable[..., None],
    ) -> None:
        snapshot = self._next_free()  # Train has no back-pressure of its own: this is where a slow bucket slows us
        frozen, reported = snapshot.take(live), threading.Event()

        def checked_upload(part: Part) -> Files:
            self._check(frozen)
            return _stream(part.writers, folder)

        def upload() -> Checkpoint:
            reported.wait()  # or it would take the interpreter from the loop, which is still blocked
            try:
                return commit(part := self._part(frozen), partial(checked_upload, part))
            except Exception as error:
                self._error = error
                # Train retries errors that look like S3's, by which time the buffers would hold another step.
                raise _UploadFailed(failure_of(error)) from None
            finally:
                self._free.put(snapshot)

        def wait(*_: object) -> Checkpoint:
            reported.set()
            return uploaded.result()

        uploaded = self._uploads.submit(upload)
        try:
            report(
                checkpoint_upload_mode=CheckpointUploadMode.ASYNC,
                checkpoint_upload_fn=wait,
                delete_local_checkpoint_after_upload=False,  # by default Train would delete the uploaded folder
            )
        finally:
            reported.set()

    def _next_free(self) -> Snapshot:
        snapshot = self._free.get()  # a stalled upload is caught by the task's watch on progress
        if self._error:
            raise self._error
        return snapshot


def _report_nothing(report: Callable[[], None], *_: object, **__: object) -> None:
    """Rank 0 reports the checkpoint of all ranks."""
    report()


class _UploadFailed(Failed):
    def __str__(self) -> str:
        return "a checkpoint's upload failed"


def _stream(writers: Writers, folder: Location) -> Files:
    with ThreadPoolExecutor(len(writers) or 1) as pool:
        uploads = {name: pool.submit(write_file, folder / name, write) for name, write in writers.items()}
    return {name: upload.result() for name, upload in uploads.items()}


def _on_disk(writers: Writers, local: Path) -> Writers:
    """Writes the files there, and returns what copies them."""

    def copy(name: str, target: Any) -> None:
        with (local / name).open("rb") as source:
            shutil.copyfileobj(source, target, CHUNK_BYTES)

    for name, write in writers.items():
        with (local / name).open("wb") as file:
            write(file)
    return {name: partial(copy, name) for name in writers}


def _write_by_user(name: str, state: dict[str, Any], folder: Location, manifest: Manifest) -> Files:
    """The user's function writes; the manifest describes what then lies in storage."""
    if not folder.is_s3:
        Path(folder.path).mkdir(parents=True, exist_ok=True)
    region = folder.s3_region if folder.is_s3 else None

    def write() -> None:
        with blaming(name), naming_failures("write", folder):
            load_function(name)(state, folder.uri, step=manifest.step, endpoint=folder.s3_endpoint, region=region)

    upload_with_retries(folder / STATE_FILE, write)
    written = [file for file in retry(folder.children) if file.name not in (VALIDATION_FILE, STATE_FILE + MARKER)]
    if folder / STATE_FILE not in written:
        raise UserCodeError(f"{name} wrote no {STATE_FILE} under {folder}")
    return {file.name: retry(partial(read_file, file)) for file in written}
