"""What changed since the runs before, whether it is real, and what may have caused it."""

from nighttrain.results.alerts.judging import judge

__all__ = ["judge"]
