"""Prefect flows: each deployment's graph, on one screen."""
