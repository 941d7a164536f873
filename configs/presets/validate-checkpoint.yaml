description: Scores the checkpoint that validation.checkpoint names, without training.
stages: [validate]
variants: {validate: validate-checkpoint}
