"""Sends training metrics, and validation metrics that arrive late, to MLflow and Weights & Biases."""
