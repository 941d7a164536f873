"""A run's name in the Prefect UI."""

import textwrap
from datetime import UTC, datetime
from typing import Any

from coolname.data import config as WORD_LISTS
from prefect.runtime import flow_run

from nighttrain.common.redaction import without_passwords
from nighttrain.common.run_ids import short_id
from nighttrain.configs.loader import may_be_secret
from nighttrain.tasks.context import scheduled_time


def run_name() -> str:
    """Such as `ingest fixed 2027-01-04 04:00 ingest.loader=torch`, unless a person or an earlier attempt named it."""
    if (name := flow_run.get_name()) and not is_random(name):
        return name
    given = flow_run.get_parameters()
    overrides = (given.get("overrides") or {}).items()
    changes = [f"{key}={one}" for key, one in overrides if _may_be_shown(key, one)]
    words = [
        flow_run.get_flow_name(),
        given.get("preset") or given.get("deployment"),
        f"{scheduled_time() or datetime.now(UTC):%Y-%m-%d %H:%M}",
        given.get("rerun") and f"rerun of {short_id(given['rerun'])}",
        given.get("only") and f"only {', '.join(given['only'])}",
        *changes,
    ]
    return textwrap.shorten(without_passwords(" ".join(filter(None, words))), 80, placeholder=" …")


def _may_be_shown(key: str, value: Any) -> bool:
    return not (isinstance(value, dict) or {"notify", "env"} & set(key.split(".")) or may_be_secret(key, value))


def is_random(name: str) -> bool:
    """Prefect does not record who named a run. Its own names are an adjective and an animal from coolname's lists."""
    adjective, _, animal = name.partition("-")
    return _has("adj_any", adjective) and _has("subj", animal)


def _has(word_list: str, word: str) -> bool:
    entry: Any = WORD_LISTS.get(word_list, {})
    return word in entry.get("words", ()) or any(_has(part, word) for part in entry.get("lists", ()))
