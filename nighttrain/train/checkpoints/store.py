"""The checkpoints in storage. Their manifests alone decide which are whole, and where training resumes."""

import contextlib
import io
import json
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import ValidationError

from nighttrain.common.settings import is_users
from nighttrain.errors import CheckError, InputError
from nighttrain.storage import Location, retry
from nighttrain.train.checkpoints.manifest import INDEX_FILE, MANIFEST_VERSION, STATE_FILE, Manifest, Recipe, Validation
from nighttrain.train.checkpoints.transfer import read_file
from nighttrain.train.checkpoints.uploads import abort_uploads

if TYPE_CHECKING:
    from nighttrain.train.checkpoints.dcp import Room
    from nighttrain.train.checkpoints.shards import Key

FILES_AT_ONCE = 8
State = Literal["kept", "pruned", "damaged"]
# A checkpoint that is not kept has its manifest under another name, so that the record can still list it.
MANIFEST_NAMES: dict[State, str] = {"kept": "manifest.json", "pruned": "pruned.json", "damaged": "damaged.json"}
VALIDATION_FILE = "validation.json"

log = logging.getLogger(__name__)


class DamagedCheckpoint(CheckError):
    pass


@dataclass(frozen=True)
class StoredCheckpoint:
    folder: Location
    manifest: Manifest
    state: State = "kept"
    validation: Validation | None = None

    @classmethod
    def at(cls, folder: Location) -> Self | None:
        """None for a checkpoint that is still uploading, or was abandoned half way."""
        names = {file.name for file in retry(folder.children)}
        state = next((state for state, name in MANIFEST_NAMES.items() if name in names), None)
        if state is None:
            return None
        try:
            manifest = _parse_manifest(folder / MANIFEST_NAMES[state])
        except FileNotFoundError:  # pruned meanwhile
            return None
        validation = None
        if VALIDATION_FILE in names:
            with contextlib.suppress(ValidationError):  # then it has none, and is scored again
                validation = Validation.model_validate_json(retry((folder / VALIDATION_FILE).read_bytes))
        return cls(folder, manifest, state, validation)

    @property
    def step(self) -> int:
        return self.manifest.step

    @property
    def job_id(self) -> str:
        return self.folder.uri.split("/")[-2]

    @property
    def scores(self) -> dict[str, float]:
        return self.validation.metrics if self.validation and not self.validation.failure else {}

    def verify(self) -> None:
        with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            list(pool.map(self._read, self.manifest.files))

    def load(
        self, wanted: "Callable[[Key], bool]" = lambda key: True, room: "Room" = lambda key, stored: None
    ) -> dict[str, Any]:
        """The state, on the CPU, once it has matched its checksums.

        Of a sharded checkpoint only the `wanted` values are read, and each tensor goes where `room` says.
        """
        import torch

        if not self.manifest.is_sharded:
            return dict(torch.load(self._content(STATE_FILE), map_location="cpu", weights_only=True))
        from nighttrain.train.checkpoints.dcp import Reader
        from nighttrain.train.checkpoints.shards import nest

        reader = Reader(self._content(INDEX_FILE).read(), wanted, room)
        for name in reader.files:
            try:
                self._read(name, partial(reader.consumer, name))
            except Exception:
                self._read(name)  # damage may have shown before the checksum could
                raise
        return dict(nest(reader.values))

    def load_weights(self, room: "Room" = lambda key, stored: None) -> dict[str, Any]:
        weights: dict[str, Any] = self.load(lambda key: key[0] == "model", room)["model"]
        return weights

    def record(self, validation: Validation) -> Self:
        retry(lambda: (self.folder / VALIDATION_FILE).write_bytes(validation.model_dump_json(indent=2).encode()))
        return replace(self, validation=validation)

    def retire(self, state: Literal["pruned", "damaged"]) -> None:
        """The manifest goes first, so that no moment shows a whole checkpoint that is not. Damaged files stay."""
        write_manifest(self.folder, self.manifest, state)
        retry((self.folder / MANIFEST_NAMES["kept"]).delete_file)
        if state == "pruned":
            for name in self.manifest.files:
                retry((self.folder / name).delete_file)

    def _content(self, name: str) -> io.BytesIO:
        content = io.BytesIO()

        def from_the_start() -> Callable[[bytes], int]:
            content.truncate(content.seek(0))
            return content.write

        self._read(name, from_the_start)
        content.seek(0)
        return content

    def _read(self, name: str, consumer: Callable[[], Callable[[bytes], object]] = lambda: len) -> None:
        """Each try passes the file to a new consumer."""

        def once() -> None:
            if (expected := self.manifest.files.get(name)) is None:
                raise DamagedCheckpoint(f"{self.folder / name} is not in the manifest")
            found = read_file(self.folder / name, consumer())
            if found != expected:
                sizes = f"it has {found.bytes:,} bytes, not {expected.bytes:,}"
                fault = sizes if found.bytes != expected.bytes else "its checksum differs from the manifest's"
                raise DamagedCheckpoint(f"{self.folder / name} is damaged: {fault}")

        try:
            retry(once)
        except FileNotFoundError:
            raise DamagedCheckpoint(f"{self.folder / name} is missing") from None


def checkpoint_folder(uri: str, endpoint: str | None) -> Location:
    """People name a checkpoint by one of its files too."""
    folder, _, name = uri.rpartition("/")
    return Location(uri=folder if name in (MANIFEST_NAMES["kept"], STATE_FILE, INDEX_FILE) else uri, endpoint=endpoint)


def open_kept(folder: Location) -> StoredCheckpoint:
    found = StoredCheckpoint.at(folder)
    if found is None or found.state != "kept":
        reason = f"was {found.state}" if found else "has no manifest.json, so it is not a whole checkpoint"
        raise InputError(f"{folder} {reason}. A run's record lists the checkpoints that it kept.")
    return found


def open_for_scoring(folder: Location, model: str, workload: str = "image") -> StoredCheckpoint:
    """Whoever can write to storage can write a manifest, so only what the settings name may be imported."""
    found = open_kept(folder)
    for kind, stated in {"workload": workload, "model": model}.items():
        if is_users(its := getattr(found.manifest.recipe, kind)) and its != stated:
            raise InputError(
                f"{folder} is a checkpoint of the {kind} {its!r}, but train.{kind} is {stated}. "
                f"Scoring it would run that {kind}'s code. If you trust it, name it in train.{kind}."
            )
    return found


def _parse_manifest(file: Location) -> Manifest:
    try:
        content = json.loads(retry(file.read_bytes))
        if content["version"] > MANIFEST_VERSION:
            raise InputError(f"{file} has version {content['version']}, from a newer nighttrain. Upgrade to read it.")
        manifest = Manifest.model_validate(content)
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedCheckpoint(f"{file} is damaged: it is not a manifest") from error
    needed = INDEX_FILE if manifest.is_sharded else STATE_FILE
    if needed not in manifest.files or any("/" in name for name in manifest.files):
        raise DamagedCheckpoint(f"{file} is damaged: it must list {needed}, and only files in its own folder")
    return manifest


def write_manifest(folder: Location, manifest: Manifest, state: State = "kept") -> None:
    retry(lambda: (folder / MANIFEST_NAMES[state]).write_bytes(manifest.model_dump_json(indent=2).encode()))


@dataclass(frozen=True)
class CheckpointStore:
    """`root/<job>/step-<n>/`. Ray Train wants each job's checkpoints in a folder of that job's own."""

    root: Location
    recipe: Recipe
    validator: tuple[str, str | None] | None = None
    """`validation.fn`, and the digest of its code. Scores by any other do not compare, and are left out."""

    def checkpoints(self) -> list[StoredCheckpoint]:
        """Those of this recipe that were finished, by step. Of two at one step, the one that is not damaged."""
        by_step: dict[int, StoredCheckpoint] = {}
        for found in self._of_any_recipe():
            scored = found.validation
            is_stale = scored and self.validator and (scored.way, scored.code_digest) != self.validator
            if found.manifest.recipe != self.recipe or (is_stale and found.state != "kept"):
                continue
            rival = by_step.get(found.step)
            if not rival or rival.state == "damaged" or found.state == "kept":
                by_step[found.step] = replace(found, validation=None) if is_stale else found
        return [by_step[step] for step in sorted(by_step)]

    def resumable_recipe(self) -> Recipe:
        """Shards resume on any number of ranks, so a training that other trainers began goes on as they began it."""
        stored = (one.manifest.recipe for one in self._of_any_recipe() if one.manifest.is_sharded)
        return next((recipe for recipe in stored if self.recipe.differences(recipe) == ["trainers"]), self.recipe)

    def latest_whole(self) -> tuple[StoredCheckpoint | None, list[str]]:
        """Where training resumes, and a sentence on each reason why not from another checkpoint."""
        notes: list[str] = []
        for checkpoint in reversed(self.checkpoints()):
            if checkpoint.state == "kept":
                try:
                    checkpoint.verify()
                    return checkpoint, notes
                except DamagedCheckpoint as error:
                    checkpoint.retire("damaged")
                    notes.append(f"Did not resume from a checkpoint: {error}.")
        changes = {name for one in self._of_any_recipe() for name in self.recipe.differences(one.manifest.recipe)}
        if changes:
            notes.append(
                f"Training started from the beginning, because of a change in {', '.join(sorted(changes))}. "
                "The earlier checkpoints are kept."
            )
        return None, notes

    def clear_abandoned(self) -> None:
        """Removes what dead uploads left. Call it only while nothing uploads."""
        abort_uploads(self.root)
        for folder in self._folders():
            if not {file.name for file in folder.children()} & {*MANIFEST_NAMES.values()}:
                folder.delete_folder()

    def _of_any_recipe(self) -> Iterator[StoredCheckpoint]:
        for folder in self._folders():
            try:
                if found := StoredCheckpoint.at(folder):
                    yield found
            except DamagedCheckpoint as error:
                log.warning("%s", error)

    def _folders(self) -> list[Location]:
        jobs = [job for job in retry(self.root.children) if job.name != "jobs"]  # which holds what users' scripts save
        return [folder for job in jobs for folder in retry(job.children) if folder.name.startswith("step-")]


def folder_name(step: int) -> str:
    return f"step-{step:07}"
