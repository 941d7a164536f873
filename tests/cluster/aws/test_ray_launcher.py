"""With Ray's own launcher, and the parts of its autoscaler that launch and set up a worker."""

import json
import logging
import os
import re
import traceback
from pathlib import Path

import pytest
from moto.ec2.models import ec2_backends
from moto.ec2.models.instances import StateReason

from nighttrain.cluster.lease import our_leases
from nighttrain.cluster.processes import marked_processes
from nighttrain.cluster.providers.aws import ray_logs
from nighttrain.cluster.providers.aws.launch import Launch
from nighttrain.cluster.providers.aws.state import AwsCluster
from nighttrain.cluster.provision import observe_cluster
from nighttrain.cluster.teardown import end, tear_down
from nighttrain.common.home import home
from nighttrain.errors import InfrastructureError, InputError
from tests.cluster.aws.cloud import ACCOUNT, DENIED, NO_CAPACITY, QUOTA, REGION
from tests.cluster.aws.plans import SMALL, check

MANUAL = Path(__file__).parents[3] / "docs/aws.md"


@pytest.mark.usefixtures("autoscaler")
def test_a_launch_from_check_to_teardown(cloud, nodes, plan, ensure, storage, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "the-flows-secret")
    monkeypatch.setenv("RAY_AUTH_TOKEN", "the-users-own-token")
    one = plan(packages=["private @ https://me:index-password@127.0.0.1/a.whl"], tags={"Name": "ours"})
    check(one)
    api = ensure(one)
    (lease,) = our_leases()
    state, alive = AwsCluster(lease.cluster_id), cloud.alive().values()
    (head,) = [instance for instance in alive if instance["Tags"]["ray-node-type"] == "head"]

    assert (api.python, api.has_our_code, len(api.live_nodes())) == ("/opt/nighttrain/venv/bin/python", False, 3)
    assert sorted(one["IamInstanceProfile"]["Arn"].rpartition("/")[2] for one in alive) == ["head", "worker", "worker"]
    assert [one["Tags"]["Name"] == "ours" for one in alive] == [one is not head for one in alive]
    assert observe_cluster("run-1")["zone of group my trainers"] == "us-west-2a"
    for request in cloud.calls("RunInstances"):
        assert {lease.installation, "run-1", "nighttrain:expires", "terminate"} <= set(request.values())
        assert "UserData" in request
    (start,) = nodes.calls("ray start")
    assert all(part in start["line"] for part in ("RAY_AUTH_MODE=token", '"CPU":0', '"GPU":0', "host=127.0.0.1"))
    assert [call["line"] for call in nodes.calls("stop") + nodes.calls("shutdown")] == []

    sent = {file.name: file for file in nodes.home_of(head).rglob("*") if file.is_file() and "nodes." not in file.name}
    assert {"auth_token", "setup.sh", "requirements.txt", "ray_bootstrap_key.pem"} <= sent.keys()
    assert {file.stat().st_mode & 0o777 for file in sent.values()} == {0o600}
    assert not any(re.search("the-flows-secret|the-users-own", file.read_text()) for file in sent.values())
    public = json.dumps([nodes.calls(), nodes.config_on(head), state.log_of("launcher"), lease.model_dump_json()])
    assert not re.search(f"{state.token_file.read_text()}|index-password|the-flows-secret|PRIVATE KEY", public)

    tear_down("run-1", storage)
    assert (cloud.alive(), our_leases(storage), marked_processes(lease.cluster_id)) == ({}, [], [])
    assert not state.folder.exists()
    assert not list(Path(os.environ["HOME"]).iterdir())
    # The policy creates no key pair, security group or role, so nothing but instances can be left behind.
    policy = json.loads(re.findall(r"(?s)```json\n(.*?)```", MANUAL.read_text())[0])
    allowed = set(re.findall(r"ec2:(\w+)", json.dumps([statement["Action"] for statement in policy["Statement"]])))
    assert {request["Action"] for request in cloud.requests} - allowed == {"GetCallerIdentity"}


@pytest.mark.slow
def test_no_capacity_for_the_head(cloud, plan, ensure):
    cloud.refuse("RunInstances", NO_CAPACITY)
    with pytest.raises(InfrastructureError, match=r"launch the head: no capacity \(InsufficientInstanceCapacity: We"):
        ensure(plan())
    assert our_leases() == []


@pytest.mark.slow
@pytest.mark.parametrize("action", ["RunInstances", "CreateTags"])
def test_a_permission_that_the_launcher_lacks(cloud, plan, ensure, action):
    cloud.refuse(action, DENIED)
    with pytest.raises(InputError, match=r"(launch|tag) the head: a missing permission"):
        ensure(plan())
    assert not cloud.alive()


@pytest.mark.slow
@pytest.mark.usefixtures("autoscaler")
def test_no_workers_are_launched_by_one_who_could_not_end_them(cloud, plan, ensure):
    cloud.refuse("TerminateInstances", DENIED)
    with pytest.raises(InputError, match="terminate the head in a dry run") as raised:
        ensure(plan())
    (head,) = cloud.alive()
    assert f"--instance-ids {head}`" in raised.value.__notes__[0]


@pytest.mark.slow
@pytest.mark.usefixtures("autoscaler")
def test_one_failed_tag_costs_a_second(cloud, plan, ensure):
    errors = [("InvalidInstanceID.NotFound", "The instance ID does not exist")]
    is_real_tag = lambda request: request["Action"] == "CreateTags" and "DryRun" not in request  # noqa: E731
    cloud.before = lambda request: errors.pop() if errors and is_real_tag(request) else None
    assert (len(ensure(plan(), timeout_s=90).live_nodes()), errors) == (3, [])


@pytest.mark.usefixtures("quick_launcher")
def test_workers_that_ec2_ends_at_birth_are_reported_with_its_reason(cloud, plan, ensure):
    def end_new_trainers(request):
        if request["Action"] == "RunInstances" and request["InstanceType"] == "g4dn.xlarge":
            [instance] = list(ec2_backends[ACCOUNT][REGION].reservations.values())[-1].instances
            instance.terminate()
            instance.state_reason = StateReason("Client.VolumeLimitExceeded: Volume limit", "Client.VolumeLimit")

    cloud.after = end_new_trainers
    with pytest.raises(
        InfrastructureError, match=r"my trainers do not stay up: EC2 ended i-\w+ with Client.VolumeLimit"
    ):
        ensure(plan(SMALL.replace("min_nodes: 1, max_nodes: 1", "min_nodes: 2, max_nodes: 2")), timeout_s=60)


@pytest.mark.slow
def test_a_failed_setup_shows_its_output_and_keeps_the_log(cloud, nodes, plan, ensure):
    nodes.behave(on="bash /opt/nighttrain/setup.sh", status=1, output="No solution found for timm>=99")
    with pytest.raises(InfrastructureError, match=r"(?s)the head could not be set up.*timm>=99"):
        ensure(plan())
    (log,) = home().glob("logs/run-1/launch-*.log")
    assert "timm>=99" in log.read_text()
    assert not cloud.alive()


@pytest.mark.slow
def test_a_head_that_ssh_cannot_reach(cloud, nodes, plan, ensure, monkeypatch):
    nodes.behave(on="uptime", status=255, output="Connection timed out")
    monkeypatch.setattr(Launch, "_is_late", lambda _: len(nodes.calls("uptime")) > 1)
    with pytest.raises(InfrastructureError, match="SSH as ubuntu to its private address never worked"):
        ensure(plan())
    assert not cloud.alive()


@pytest.mark.slow
def test_rays_autoscaler_launches_our_workers_and_words_its_failures_as_we_read_them(
    cloud, nodes, plan, lease, monkeypatch, caplog
):
    from ray.autoscaler.v2.instance_manager.config import FileConfigReader
    from ray.autoscaler.v2.instance_manager.node_provider import NodeProviderAdapter
    from ray.autoscaler.v2.instance_manager.ray_installer import RayInstaller
    from ray.autoscaler.v2.instance_manager.subscribers.threaded_ray_installer import ThreadedRayInstaller
    from ray.core.generated.instance_manager_pb2 import Instance

    from nighttrain.cluster.providers.aws.ray_node_provider import NodeProvider

    launch = Launch(lease, plan(), 180)
    launch._start_head(launch._prepare())
    (head,) = cloud.alive().values()
    # This process plays the head, with what the launcher copied there.
    monkeypatch.setenv("HOME", str(nodes.home_of(head)))
    monkeypatch.syspath_prepend(nodes.home_of(head) / "opt/nighttrain")
    config = nodes.config_on(head)
    config["file_mounts"] = {path: str(nodes.home_of(head) / path.lstrip("~/")) for path in config["file_mounts"]}
    (file := nodes.home_of(head) / "config.yaml").write_text(json.dumps(config))
    reader, aws = FileConfigReader(str(file), False), NodeProvider(config["provider"], config["cluster_name"])
    adapter = NodeProviderAdapter(aws, reader)
    monkeypatch.setattr(logging.getLogger("ray"), "propagate", True)
    caplog.set_level(logging.INFO, "ray")

    adapter._launch_nodes_by_type("train-0", 1, "request")
    (worker,) = [one for one in adapter.get_non_terminated().values() if one.node_type == "train-0"]
    assert cloud.alive()[worker.cloud_instance_id]["Tags"]["nighttrain:cluster"] == lease.cluster_id
    instance = Instance(
        cloud_instance_id=worker.cloud_instance_id, instance_type="train-0", status=Instance.RAY_INSTALLING
    )
    installer = RayInstaller(aws, reader.get_cached_autoscaling_config())
    installer.install_ray(instance, head["PrivateIpAddress"])
    (start,) = nodes.calls("--address=$RAY_HEAD_IP")
    assert all(part in start["line"] for part in ("RAY_AUTH_MODE=token", '"GPU":1', '"nighttrain/group":"train-0"'))
    assert (nodes.folder / start["address"] / "opt/nighttrain/requirements.txt").exists()
    assert (nodes.folder / start["address"] / ".ray/auth_token").exists()

    nodes.behave(on="ray start", status=1)
    failing = ThreadedRayInstaller("127.0.0.1", None, installer, adapter._errors_queue, install_retry_interval=0)
    failing._install_ray_on_single_node(instance)
    cloud.refuse("RunInstances", QUOTA)
    adapter._launch_nodes_by_type("data-1", 1, "request")
    cloud.refuse("DescribeInstances", DENIED)
    with pytest.raises(Exception, match=r"abort|Boto") as raised:  # which the autoscaler logs with its traceback
        adapter.get_non_terminated()
    assert ray_logs.denial("".join(traceback.format_exception(raised.value))).code == DENIED[0]
    cloud.reset()
    wanted = re.search("'(.*)'", ray_logs.SHOW_FAILURES)[1]
    log = "\n".join(line for line in caplog.text.splitlines() if re.search(wanted, line))
    assert ray_logs.abandoned_instances(log) == [worker.cloud_instance_id]
    assert ray_logs.worker_errors(log) == {"data-1": QUOTA}

    end(lease)
    assert not cloud.alive()
