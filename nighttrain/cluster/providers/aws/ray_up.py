"""Ray's launcher, as a process whose argument is its configuration file. It returns once the head runs Ray."""

import sys

from ray.autoscaler.sdk import create_or_update_cluster

if __name__ == "__main__":
    create_or_update_cluster(sys.argv[1], no_config_cache=True)
