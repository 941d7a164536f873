"""Latency of 64-bit signals between two ranks."""
