description: Ingest, with CPU data nodes that scale from zero.
stages: [ingest]
data_nodes: autoscaling
defaults:
  cluster.file: autoscaling
  ingest.placement: anywhere
