description: Latency and bus bandwidth of collectives, within each node and across nodes.
stages: [collectives]
