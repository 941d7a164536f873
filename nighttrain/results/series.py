"""A series is one metric under comparable conditions. This says which conditions count."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Self

from nighttrain.common.settings import is_users
from nighttrain.record import Better, Metric, Role, RunRecord, StageResult

# Settings that say how much work is done, and of what kind. Any other setting says how it is done: a change of it
# continues the series, and is shown as a possible cause. Sizes, transports and modes are labels of the metrics.
_DATA = ("data.generated_rows", "data.class_depth", "data.image_column", "data.label_column", "data.split_column")
_MODEL = ("train.model", "train.batch_size", "train.image_size")
_TRAINING = (
    *_DATA,
    *_MODEL,
    *("data.holdout", "train.weights", "train.epochs", "train.augmentation"),
    *("checkpoint.mode", "checkpoint.every_steps", "validation.fn"),
)
_LOADING = (*_DATA, "ingest.loader", "ingest.accelerator_rows_per_s", "ingest.batch_size", "ingest.image_size")
WORKLOAD = {
    "ingest": (*_LOADING, "ingest.rows", "ingest.step"),
    "sizing": (*_LOADING, "sizing.target"),
    "train": _TRAINING,
    "validate": (*_TRAINING, "validation.workers", "validation.checkpoint"),
}
WHEN_SET = (
    *("data.seed", "data.layout", "data.train", "data.val", "data.split_values", "data.image_folder"),
    *("data.label_columns", "data.label_pattern", "data.label_suffix"),
)
"""Each counts only when it is set, so that the series of those who do not set it keep their ids."""
UNLESS_USUAL = {
    "train.workload": "image",
    "train.strategy": "ddp",
    "train.accumulation_steps": 1,
    "train.activation_checkpointing": False,
    "data.generated_text_bytes": 1 << 20,
    **dict.fromkeys(["train.sequence_length", "train.loss", "train.transform", "data.tokenizer", "data.text_column"]),
}
"""The same, of a training alone, each with its usual value."""
SPLITS = ("data.train", "data.val")
"""Each may hold settings of its own."""
OBSERVED = {"image_size": (64, 224), "augmentation": ("imagenet",), "weights_revision": ()}
"""Of a training's recipe, with the usual choices. Which of the two sizes it is follows from the model."""
SHAPE = ("role", "min_nodes", "max_nodes", "cpus_per_node", "gpus_per_node", "accelerator")
HUGE = 1e100
"""Statistics take a larger figure as this one, whose square a float still holds."""
LABELS_OF_THE_RUN = ("loader", "transport", "clock")
"""An alert's group, or the run's settings, already say these."""


class KnownMetrics(NamedTuple):
    """Those that the built-in stages declare."""

    stage_of: dict[str, str]
    occasional: set[str]
    """A sound run may have no reading of these."""


@dataclass(frozen=True)
class Series:
    key: str
    """The metric with its labels, such as `signal.latency_us{channels=1,transport=shm}`."""
    stage: str
    metric: str
    labels: dict[str, str | int]
    unit: str
    better: Better
    role: Role
    group: str
    """Series of one group share an alert."""

    @classmethod
    def of(cls, stage: str, metric: Metric) -> Self:
        group = f"{stage} over {metric.labels['transport']}" if "transport" in metric.labels else stage
        key, labels = key_of(metric), metric.labels
        return cls(key, stage, metric.name, labels, metric.unit, metric.better, metric.role, metric.group or group)

    @property
    def raises_alerts(self) -> bool:
        return self.role in ("headline", "watched")

    def matches(self, patterns: Iterable[str]) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in patterns for name in (self.key, self.metric))

    def is_worse(self, before: float, after: float) -> bool:
        return after < before if self.better == "higher" else after > before

    def title(self, apart_from: "Series | None" = None) -> str:
        """For a sentence: the metric, and the labels that tell it from its neighbours."""
        known = {*LABELS_OF_THE_RUN, *(apart_from.labels if apart_from else ())}
        labels = ", ".join(f"{name} {value}" for name, value in self.labels.items() if name not in known)
        return f"{self.metric} ({labels})" if labels else self.metric


def key_of(metric: Metric) -> str:
    return series_key(metric.name, metric.labels)


def series_key(metric: str, labels: dict[str, str | int]) -> str:
    listed = ",".join(f"{name}={value}" for name, value in sorted(labels.items()))
    return f"{metric}{{{listed}}}" if labels else metric


def is_comparable(stage: StageResult) -> bool:
    """A failed stage's figures are not to be trusted, and a resumed training did only a part of the work."""
    return stage.status == "completed" and not stage.details.get("resumed_at_step")


def conditions(record: RunRecord, stage: str) -> dict[str, Any]:
    """The settings and hardware that two runs must share for this stage's figures to be in one series."""
    cluster = record.cluster
    groups = [*cluster.get("groups", []), *cluster.get("groups_left_out", [])]  # taking fewer starts no series
    found: dict[str, Any] = {
        "deployment": record.name,
        "emulated": record.emulated,
        "provider": cluster.get("provider"),
        "trainers": cluster.get("trainers"),
        "nodes": sorted("/".join(str(group.get(fact)) for fact in SHAPE) for group in groups),
    }
    if cluster.get("provider", "local") == "local":  # elsewhere, this machine only gives the orders
        found["cpus"] = record.environment.get("cpus")
    if job := setting(record, f"jobs.{stage}"):  # its `env` says how the work is done, and so continues the series
        found |= {f"jobs.{stage}.{key}": job.get(key) for key in ("run", "launcher", "role", "workers")}
    if stage in WORKLOAD:
        found |= {"data": record.data.get("path"), "placement": cluster.get("placement")}
        found |= {key: setting(record, key) for key in WORKLOAD[stage]}
        found |= _only_set({key: setting(record, key) for key in WHEN_SET})
        if stage in ("train", "validate"):  # the first release held out other rows, and did not record that it had
            found |= _only_set({"held_out": record.data.get("held_out")})
            found |= {
                key: one for key, usual in UNLESS_USUAL.items() if (one := setting(record, key)) not in (None, usual)
            }
            if text := record.data.get("text"):
                found["data"] = text["path"]
            elif is_users(setting(record, "train.workload") or ""):  # it reads the data itself
                found["data"] = setting(record, "data.path")
        if found.get("ingest.step") == "model":
            found["train.model"] = setting(record, "train.model")
    return found


def conditions_id(record: RunRecord, stage: str) -> str:
    return short_digest(json.dumps([stage, conditions(record, stage)], sort_keys=True))


def _only_set(settings: dict[str, Any]) -> dict[str, Any]:
    found = {key: value for key, value in settings.items() if value and value != "auto"}
    return {
        key: _only_set(value) if key in SPLITS and isinstance(value, dict) else value for key, value in found.items()
    }


def observed(record: RunRecord, stage: str) -> dict[str, Any]:
    """Further conditions, which the settings leave open and the training records. One that failed may lack them."""
    if stage not in ("train", "validate"):
        return {}
    details = next((one.details for one in record.stages if one.name == "train"), {})
    recipe = next(iter(details.get("variants", {}).values()), details).get("recipe", {})
    return {name: recipe[name] for name in OBSERVED if recipe.get(name) is not None}


def series_id(record: RunRecord, stage: str) -> str:
    """Of all conditions. Where training chose as it does for photographs, that is the id of the settings' alone."""
    seen = observed(record, stage)
    unusual = {name: value for name, value in seen.items() if value not in OBSERVED[name]}
    unusual = {name: value for name, value in unusual.items() if value != setting(record, f"train.{name}")}
    stated = conditions_id(record, stage)
    return short_digest(json.dumps([stated, unusual])) if unusual else stated


def bounded(value: float) -> float:
    return max(-HUGE, min(value, HUGE))


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def setting(record: RunRecord, key: str) -> Any:
    section, name = key.split(".", 1)
    values = record.settings.get(section)
    return values.get(name) if isinstance(values, dict) else None
