description: Ingest, with a fixed group of CPU data nodes beside the trainers.
stages: [ingest]
settings:
  cluster.file: fixed
  ingest.placement: anywhere
