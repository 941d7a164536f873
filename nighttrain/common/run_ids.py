"""How people name a run without typing its whole id."""


def short_id(run_id: str) -> str:
    """The end, since Prefect starts an id with the time: runs that were scheduled together start alike."""
    return run_id[-8:]


def is_named_by(run_id: str, reference: str) -> bool:
    return run_id.endswith(reference) or run_id.startswith(reference)
