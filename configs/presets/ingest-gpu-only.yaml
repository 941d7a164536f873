description: Ingest, on the trainers' own nodes.
stages: [ingest]
settings:
  cluster.file: gpu-only
  ingest.placement: anywhere
