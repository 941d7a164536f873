"""Puts the page together."""

from nighttrain.record import RunRecord
from nighttrain.results.summary import summary_text
from nighttrain.storage import Location


def render_report(record: RunRecord, storage: Location) -> str:
    """For a run of any status, stored or not. `storage` holds the runs before it."""
    from markupsafe import escape

    return f'<!doctype html><meta charset="utf-8"><title>{escape(record.name)}</title><pre>{escape(summary_text(record))}</pre>'
