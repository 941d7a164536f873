"""Clusters: their shape, who provides them, and how a stage runs on one."""
