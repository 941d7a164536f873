description: Ingest, with CPU data nodes that scale from zero.
stages: [ingest]
settings:
  cluster.file: autoscaling
  ingest.placement: anywhere
