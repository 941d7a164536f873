"""Point-to-point benchmarks, sendrecv and signal, over interchangeable transports. Needs neither Ray nor Prefect."""
