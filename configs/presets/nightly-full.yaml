description: Ingest, training, validation and the p2p benchmarks, on one cluster.
stages: [ingest, train, validate, sendrecv, signal]
