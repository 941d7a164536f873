# Ray's heterogeneous ingest benchmark: 16 T4s, and up to four CPU nodes that come when Ray Data asks.
head_node:
  instance_type: m5.4xlarge

worker_nodes:
  - name: trainers
    instance_type: g4dn.12xlarge
    min_nodes: 4
    max_nodes: 4
  - name: data
    instance_type: r6i.4xlarge
    min_nodes: 0
    max_nodes: 4
