"""Which checkpoints are best, and which may go."""

from nighttrain.common.settings import is_users
from nighttrain.errors import InputError
from nighttrain.record import Better
from nighttrain.train.checkpoints.store import CheckpointStore, DamagedCheckpoint, StoredCheckpoint
from nighttrain.train.settings import BUILT_IN_METRICS, CheckpointSettings


def ranking_metric(checkpoints: list[StoredCheckpoint], settings: CheckpointSettings) -> str | None:
    names = list(dict.fromkeys(name for checkpoint in checkpoints for name in checkpoint.scores))
    usual = next((name for name in BUILT_IN_METRICS if name in names), None)
    return settings.best_by or usual or (names[0] if len(names) == 1 else None)


def ranking_direction(metric: str, settings: CheckpointSettings) -> Better | None:
    """None unless it is known: checkpoints are deleted by it."""
    if settings.best_is is None:
        return BUILT_IN_METRICS.get(metric)
    stated: Better = "lower" if settings.best_is == "lowest" else "higher"
    if settings.best_by is None and BUILT_IN_METRICS.get(metric, stated) != stated:
        return None  # best_is was meant for another metric
    return stated


def check_ranking(settings: CheckpointSettings, validation_fn: str, workload: str = "image") -> None:
    given = ("perplexity" if workload == "lm" else "accuracy", "loss")
    metric = settings.best_by or given[0]
    if is_users(validation_fn) or is_users(workload):
        if settings.best_by and ranking_direction(metric, settings) is None:
            raise InputError(
                f"checkpoint.best_by is {metric}. "
                "Say which of its values is best: set checkpoint.best_is to lowest or highest."
            )
    elif metric not in given:
        raise InputError(
            f"checkpoint.best_by is {metric}, but validation.fn={validation_fn} gives only {' and '.join(given)}."
        )
    elif ranking_direction(metric, settings) != BUILT_IN_METRICS[metric]:
        raise InputError(f"checkpoint.best_is would keep the checkpoints with the worst {metric}. Remove that setting.")


def best_first(checkpoints: list[StoredCheckpoint], settings: CheckpointSettings) -> list[StoredCheckpoint]:
    """The kept checkpoints that have the ranking metric. Of two equals, the later comes first."""
    metric = ranking_metric(checkpoints, settings)
    if metric is None or (better := ranking_direction(metric, settings)) is None:
        return []
    sign = 1 if better == "lower" else -1
    scored = [checkpoint for checkpoint in checkpoints if checkpoint.state == "kept" and metric in checkpoint.scores]
    return sorted(scored, key=lambda checkpoint: (sign * checkpoint.scores[metric], -checkpoint.step))


def prune(store: CheckpointStore, settings: CheckpointSettings) -> list[StoredCheckpoint]:
    """Deletes the validated checkpoints that are neither the latest nor among the best, and returns them.

    One that is uploading has no manifest, and one that awaits or failed its validation has no scores: both stay.
    """
    checkpoints = [checkpoint for checkpoint in store.checkpoints() if checkpoint.state == "kept"]
    ranked = best_first(checkpoints, settings)
    keepers = {one.step: one for one in [*ranked[: settings.keep_best], *checkpoints[-1:]]}
    surplus = [one for one in ranked if one.step not in keepers]
    if not surplus:
        return []
    try:
        for keeper in keepers.values():
            keeper.verify()
    except DamagedCheckpoint:
        return []  # a whole checkpoint must not make way for this one, which the validate stage will name
    for checkpoint in surplus:
        checkpoint.retire("pruned")
    return surplus
