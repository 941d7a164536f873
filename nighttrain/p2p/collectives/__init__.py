"""Latency and bus bandwidth of the collectives that training runs on."""
