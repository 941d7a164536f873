description: Training, with checkpoints uploaded and validated while it goes on.
stages: [train, validate]
settings:
  checkpoint.mode: async
