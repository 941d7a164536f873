description: Training a language model with FSDP2 and sharded checkpoints, validated by perplexity.
stages: [train, validate]
settings:
  train.workload: lm
