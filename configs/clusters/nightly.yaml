# A100s train, CPU nodes load the data, and cheaper A10Gs validate the checkpoints.
head_node:
  instance_type: m5.4xlarge

worker_nodes:
  - name: trainers
    instance_type: p4d.24xlarge
    min_nodes: 2
    max_nodes: 2
    labels: {ray-subcluster: train}
  - name: data
    instance_type: r6i.4xlarge
    min_nodes: 4
    max_nodes: 4
    labels: {ray-subcluster: data}
  - name: validators
    instance_type: g5.4xlarge
    min_nodes: 2
    max_nodes: 2
    labels: {ray-subcluster: validation}
