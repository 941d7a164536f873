description: Latency and bandwidth between pairs of ranks.
stages: [sendrecv]
