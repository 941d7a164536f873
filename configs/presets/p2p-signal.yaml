description: Latency of signals between pairs of ranks.
stages: [signal]
