"""Latency and bandwidth of messages between two ranks."""
