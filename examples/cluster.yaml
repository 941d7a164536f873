head_node:
  instance_type: m6i.2xlarge
worker_nodes:
  - {name: l4, instance_type: g6.12xlarge, min_nodes: 1, max_nodes: 1}
  - {name: loaders, instance_type: c7i.8xlarge, min_nodes: 1, max_nodes: 1}
  - {name: t4, instance_type: g4dn.2xlarge, min_nodes: 0, max_nodes: 1}
