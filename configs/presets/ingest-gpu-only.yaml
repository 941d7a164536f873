description: Ingest, on the trainers' own nodes.
stages: [ingest]
data_nodes: "no"
defaults:
  cluster.file: gpu-only
  ingest.placement: anywhere
