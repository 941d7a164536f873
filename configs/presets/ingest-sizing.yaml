description: How many data nodes keep the trainers busy, and whether fixed or autoscaling is cheaper.
stages: [sizing]
settings:
  ingest.placement: data-nodes
defaults:
  cluster.file: autoscaling
  cluster.rehearsal_data_nodes: 4
rehearsal_defaults:
  # Nodes that share a few cores add nothing, unless each is held back by its storage.
  ingest.node_rows_per_s: 80
  ingest.accelerator_rows_per_s: 110
