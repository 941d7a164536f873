"""The attach provider: a Ray cluster that already runs. Only our jobs on it are ever ended."""
