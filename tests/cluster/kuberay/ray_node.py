"""What a pod of the double runs in place of `ray start`, which will not join on loopback: `ray_node PARAMETERS`."""

import json
import sys
import time

from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.utils import write_ray_address

from nighttrain.cluster.providers.local.node import _Head

if __name__ == "__main__":
    parameters = RayParams(**json.loads(sys.argv[1]))
    if parameters.gcs_server_port:
        node = _Head(parameters, head=True)
        write_ray_address(node.address, parameters.temp_dir)
    else:
        node = Node(parameters, head=False)
    print("Ray runtime started", flush=True)
    time.sleep(3600)
