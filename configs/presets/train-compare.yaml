description: The cost of checkpoints, synchronous against asynchronous.
stages: [train, validate]
