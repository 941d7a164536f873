description: Ingest, with a fixed group of CPU data nodes beside the trainers.
stages: [ingest]
data_nodes: fixed
defaults:
  cluster.file: fixed
  ingest.placement: anywhere
