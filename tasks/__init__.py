"""Prefect tasks. They own retries, deadlines, progress and artifacts; the library does the work."""
