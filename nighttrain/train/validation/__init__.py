"""Scoring checkpoints: while training goes on, afterwards, or on their own."""
