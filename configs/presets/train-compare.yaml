description: The cost of checkpoints, synchronous against asynchronous.
stages: [train, validate]
variants: {train: train-each-way, validate: validate-each-way}
