description: Every stage, on one cluster.
stages: [ingest, train, validate, sendrecv, signal]
