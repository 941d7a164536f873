description: Ingest, on the trainers' own nodes.
stages: [ingest]
data_nodes: "no"
defaults:
  cluster.file: gpu-only
settings:
  ingest.placement: anywhere
