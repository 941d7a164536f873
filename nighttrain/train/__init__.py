"""Training, its checkpoints, and their validation."""
