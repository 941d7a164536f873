# The baseline of Ray's ingest benchmark: 16 T4s, whose own nodes also load the data.
head_node:
  instance_type: m5.4xlarge

worker_nodes:
  - name: trainers
    instance_type: g4dn.12xlarge
    min_nodes: 4
    max_nodes: 4
