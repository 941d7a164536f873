"""Checkpoints that cost the training loop almost nothing. Only `saver` imports Ray."""
