"""The checkpoints in storage. Their manifests alone decide which are whole, and where training resumes."""

import contextlib
import io
import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from pydantic import ValidationError

from nighttrain.common.settings import is_users
from nighttrain.errors import CheckError, InputError
from nighttrain.storage import Location, retry
from nighttrain.train.checkpoints.manifest import MANIFEST_VERSION, STATE_FILE, Manifest, Recipe, Validation
from nighttrain.train.checkpoints.transfer import read_file
from nighttrain.train.checkpoints.uploads import abort_uploads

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
        for name in self.manifest.files:
            self._read(name, keep=False)

    def load(self) -> dict[str, Any]:
        """The state, on the CPU, once it has matched its checksum."""
        import torch

        state: dict[str, Any] = torch.load(self._read(STATE_FILE, keep=True), map_location="cpu", weights_only=True)
        return state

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

    def _read(self, name: str, keep: bool) -> io.BytesIO:
        def once() -> io.BytesIO:
            content, expected = io.BytesIO(), self.manifest.files[name]
            found = read_file(self.folder / name, content.write if keep else len)
            if found != expected:
                sizes = f"it has {found.bytes:,} bytes, not {expected.bytes:,}"
                fault = sizes if found.bytes != expected.bytes else "its checksum differs from the manifest's"
                raise DamagedCheckpoint(f"{self.folder / name} is damaged: {fault}")
            content.seek(0)
            return content

        try:
            return retry(once)
        except FileNotFoundError:
            raise DamagedCheckpoint(f"{self.folder / name} is missing") from None


def open_for_scoring(folder: Location, model: str) -> StoredCheckpoint:
    """Whoever can write to storage can write a manifest, so only `model`, from the settings, may be imported."""
    found = StoredCheckpoint.at(folder)
    if found is None or found.state != "kept":
        reason = f"was {found.state}" if found else "has no manifest.json, so it is not a whole checkpoint"
        raise InputError(f"{folder} {reason}. A run's record lists the checkpoints that it kept.")
    its_model = found.manifest.recipe.model
    if is_users(its_model) and its_model != model:
        raise InputError(
            f"{folder} is a checkpoint of the model {its_model!r}, but train.model is {model}. "
            "Scoring it would run that model's code. If you trust it, name it in train.model."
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
    if STATE_FILE not in manifest.files or any("/" in name for name in manifest.files):
        raise DamagedCheckpoint(f"{file} is damaged: it must list {STATE_FILE}, and only files in its own folder")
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
        jobs = retry(self.root.children)
        return [folder for job in jobs for folder in retry(job.children) if folder.name.startswith("step-")]


def folder_name(step: int) -> str:
    return f"step-{step:07}"
