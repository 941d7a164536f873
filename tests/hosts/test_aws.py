"""A real launch: moto answers for EC2, and each of its instances is a host that runs its user data and an sshd."""

import base64
import contextlib
import logging
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from nighttrain.cluster.lease import cluster_leases
from nighttrain.cluster.machine import installed_packages
from nighttrain.storage import Location
from tests.cluster.aws.cloud import REGION, running_cloud
from tests.cluster.aws.plans import settings_for
from tests.hosts.network import HERE, NET
from tests.support.commands import ending, started, wait_until
from tests.support.minio import LOGIN

pytestmark = [pytest.mark.slow, pytest.mark.extended, pytest.mark.timeout(1800)]

UV = shutil.which("uv", path=f"{os.environ['PATH']}:{Path(sys.prefix).parent}/.uv/bin")
CLUSTER = """
head_node: {instance_type: m5.large}
worker_nodes:
  - {name: trainers, instance_type: m5.large, min_nodes: 2, max_nodes: 2}
"""
IMAGE = """
set -e
userdel -f ubuntu 2>/dev/null || true
useradd --non-unique --uid 0 --create-home --shell /bin/bash --password '*' ubuntu  # it reads root's Python and cache
sed -i 's#^root:\\(.*\\):/root:#root:\\1:/home/ubuntu:#' /etc/passwd  # ssh finds its home by the user's id
mkdir -p /var/lib/cloud/instance /run/sshd
printf %s "$USER_DATA" >/var/lib/cloud/instance/user-data.txt
sh /var/lib/cloud/instance/user-data.txt
ssh-keygen -q -t ed25519 -N '' -f /run/host_key
/usr/sbin/sshd -D -e -f /dev/null -h /run/host_key -o PermitRootLogin=yes -o PasswordAuthentication=no -o "SetEnv=$ROLE"
"""


@contextlib.contextmanager
def hosts_for_instances(cloud, network):
    """Variables stand in for the instance profile."""
    role = LOGIN | {"AWS_ENDPOINT_URL": cloud.endpoint, "AWS_EC2_METADATA_DISABLED": "true"}
    hosts, done = {}, threading.Event()

    def boot(instance_id, address):
        data = cloud.ec2.describe_instance_attribute(InstanceId=instance_id, Attribute="userData")["UserData"]["Value"]
        env = {"USER_DATA": base64.b64decode(data).decode(), "ROLE": " ".join(map("=".join, role.items()))}
        return network.boot(f"ip-{address.replace('.', '-')}", address, IMAGE, listed_as=address, env=env)

    def follow():
        while not done.wait(0.5):
            alive = cloud.alive()
            for instance_id in alive.keys() - hosts.keys():
                hosts[instance_id] = boot(instance_id, alive[instance_id]["PrivateIpAddress"])
            for instance_id in hosts.keys() - alive.keys():
                hosts[instance_id].destroy()

    (thread := threading.Thread(target=follow)).start()
    try:
        yield hosts
    finally:
        done.set()
        thread.join()


def packages_from_the_cache():
    """The hosts reach no index. uv finds in this machine's cache what `make install` has put there."""
    cache = subprocess.run([UV, "cache", "dir"], capture_output=True, text=True, check=True).stdout.strip()
    variables = {name: value for name, value in os.environ.items() if name.startswith("UV_")}
    variables |= {"UV_OFFLINE": "1", "UV_CACHE_DIR": cache, "UV_LINK_MODE": "symlink"}
    variables["PATH"] = f"{Path(UV).resolve().parent}:{Path(sys.executable).resolve().parent}:$PATH"
    return [f'export {name}="{value}"' for name, value in variables.items()]


@pytest.mark.skipif(
    not (UV and Path("/usr/sbin/sshd").exists() and shutil.which("rsync")), reason="needs sshd and rsync"
)
def test_a_cluster_is_launched_runs_a_stage_and_leaves_no_host(network, endpoint, tmp_path):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    (tmp_path / "cluster.yaml").write_text(CLUSTER)
    with running_cloud(HERE, ("198.18.0.0/16", f"{NET}.128/25", "198.18.1.0/24")) as cloud:
        aws = settings_for(cloud) | {"setup_commands": packages_from_the_cache(), "tags": {"Name": "ours"}}
        (tmp_path / "nighttrain.yaml").write_text(repr({"aws": aws}))
        settings = {"cluster.provider": "aws", "cluster.file": "cluster.yaml", "deadlines.retries": 0}
        settings |= {"storage.uri": "s3://night/aws", "storage.endpoint": endpoint, "validation.fn": "inline"}
        settings |= {"deadlines.provision_s": 420}
        env = {"AWS_ENDPOINT_URL": cloud.endpoint, "AWS_DEFAULT_REGION": REGION}
        with hosts_for_instances(cloud, network) as hosts:
            with started("train/async", settings, cwd=tmp_path, env=env) as process:
                status, record, screen = ending(process, 1500)
            print(screen, *(host.log[-1500:] for host in hosts.values()), sep="\n")
            wait_until(lambda: all(host.process.poll() is not None for host in hosts.values()), "the hosts to end", 30)
        assert (status, cloud.alive(), len(hosts)) == (0, {}, 3)

    assert cluster_leases(Location(uri="s3://night/aws", endpoint=endpoint)) == []
    assert record.cluster["observed"]["zone of group trainers"] == f"{REGION}a"
    here = installed_packages()
    for packages in record.environment["installed"].values():
        assert {name: here[name] for name in packages} == packages
    for host in hosts.values():
        assert (host.disk / "tmp/stoppers").read_text().startswith("shutdown -h +")
