"""A run in storage. Each attempt writes under `runs/<id>/attempts/<n>/`, and nothing is ever rewritten."""

import contextlib
import json
from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel

from nighttrain.errors import InputError
from nighttrain.record import SCHEMA_VERSION, RunRecord, StageResult
from nighttrain.storage import Location


class _StoredStage(BaseModel):
    schema_version: int = SCHEMA_VERSION
    inputs: str
    """A digest of the stage's own settings, its data and its cluster."""
    result: StageResult


def run_folder(storage: Location, run_id: str) -> Location:
    return storage / "runs" / run_id


@dataclass(frozen=True)
class Attempt:
    run_folder: Location
    number: int

    @classmethod
    def all_of(cls, run_folder: Location) -> list[Self]:
        numbers = [int(folder.name) for folder in (run_folder / "attempts").children() if folder.name.isdecimal()]
        return [cls(run_folder, number) for number in sorted(numbers)]

    @classmethod
    def next_of(cls, run_folder: Location) -> Self:
        return cls(run_folder, max((attempt.number for attempt in cls.all_of(run_folder)), default=0) + 1)

    @property
    def folder(self) -> Location:
        return self.run_folder / "attempts" / str(self.number)

    @property
    def record_file(self) -> Location:
        return self.folder / "record.json"

    def write_start(self, record: RunRecord) -> None:
        _write(self.folder / "start.json", record)

    def write_stage(self, result: StageResult, inputs: str) -> None:
        _write(self.folder / "stages" / f"{result.name}.json", _StoredStage(inputs=inputs, result=result))

    def write_end(self, record: RunRecord) -> None:
        _write(self.record_file, record)

    def passed_earlier(self, stage: str, inputs: str) -> StageResult | None:
        """The stage's result in the attempt before this one, if it passed with the same inputs."""
        for attempt in reversed(self.all_of(self.run_folder)):
            if attempt.number < self.number and (stored := attempt._stage(stage)):
                return stored.result if stored.inputs == inputs and stored.result.status == "completed" else None
        return None

    def last_result(self, stage: str) -> StageResult | None:
        """Whatever became of the stage when it last ran."""
        earlier = (attempt._stage(stage) for attempt in reversed(self.all_of(self.run_folder)))
        return next((stored.result for stored in earlier if stored), None)

    def read(self) -> RunRecord:
        """An attempt that wrote no end counts as crashed, with the stages that it did finish."""
        try:
            return _read_record(self.record_file)
        except FileNotFoundError:
            record = _read_record(self.folder / "start.json")
        ended = (self._stage(file.name.removesuffix(".json")) for file in (self.folder / "stages").children())
        results = [*record.stages, *(stored.result for stored in ended if stored)]
        record.stages = list({result.name: result for result in results}.values())
        self.fill_unreached(record)
        return record

    def fill_unreached(self, record: RunRecord) -> None:
        """An attempt that ended early must not hide what the earlier ones measured."""
        for position, stage in enumerate(record.stages):
            if self.number > 1 and stage.status == "skipped" and not self._stage(stage.name):
                record.stages[position] = self.last_result(stage.name) or stage

    def fill_conditions(self, record: RunRecord) -> None:
        """An attempt that was refused has only the earlier one's figures, and must say what those were taken on."""
        try:
            earlier = Attempt(self.run_folder, self.number - 1).read()
        except (FileNotFoundError, InputError):
            return
        for name in ("emulated", "settings", "environment", "cluster", "data", "verdict"):
            setattr(record, name, getattr(earlier, name))
        if record.verdict:
            for alert in record.verdict.alerts:
                alert.new = False

    def _stage(self, name: str) -> _StoredStage | None:
        try:
            return _StoredStage.model_validate(_versioned(self.folder / "stages" / f"{name}.json"))
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None


def read_run(storage: Location, run_id: str) -> RunRecord:
    """The record of the last attempt that wrote one. It includes the stages that it took over from earlier ones."""
    for attempt in reversed(Attempt.all_of(run_folder(storage, run_id))):
        with contextlib.suppress(FileNotFoundError):
            return attempt.read()
    raise FileNotFoundError(f"{storage} has no run {run_id}")


def _read_record(file: Location) -> RunRecord:
    try:
        return RunRecord.model_validate(_versioned(file))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged: it is not a run record") from error


def _versioned(file: Location) -> Any:
    content = json.loads(file.read_bytes())
    if content["schema_version"] > SCHEMA_VERSION:
        raise InputError(
            f"{file} has version {content['schema_version']}, from a newer nighttrain. Upgrade to read it."
        )
    return content


def _write(file: Location, content: BaseModel) -> None:
    file.write_bytes(content.model_dump_json(indent=1).encode())
