"""Prefect flows: the deployments' graph and parameters, and `open_run` for a flow of your own."""

from nighttrain.flows.runs import RunFailed, RunRegressed, open_run

__all__ = ["RunFailed", "RunRegressed", "open_run"]
