import contextlib
import subprocess
import sys

import pytest
from pydantic import ValidationError

from nighttrain.cluster.files import InstanceType
from nighttrain.cluster.layout import Needs
from nighttrain.cluster.plan import ClusterRequest
from nighttrain.cluster.providers.aws import planning
from nighttrain.cluster.providers.aws.errors import ErrorResponse
from nighttrain.cluster.providers.aws.planning import ask_instance_types, plan_launch
from nighttrain.cluster.providers.aws.settings import AwsSettings
from nighttrain.cluster.settings import ClusterSettings
from nighttrain.errors import InfrastructureError, InputError
from tests.cluster.aws.cloud import DENIED, OUTAGE
from tests.cluster.aws.plans import PLACE, SMALL, check, settings_for

GCP = "head_node: {instance_type: n2-standard-4}\nworker_nodes: [{instance_type: g2-standard-4}]"
SSH = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22}


def advanced(config):
    return f"{SMALL}advanced_instance_config: {config}"


def test_a_good_plan_is_tried_for_each_node_type_and_creates_nothing(cloud, plan):
    assert check(plan()) == PLACE
    tried = [request["InstanceType"] for request in cloud.requests if request.get("DryRun")]
    assert tried == ["m5.large", "g4dn.xlarge", "r6i.4xlarge"]
    assert all(request["Action"].startswith(("Describe", "Get")) or "DryRun" in request for request in cloud.requests)
    assert not cloud.alive()


def test_a_group_that_the_run_does_not_launch_is_not_tried(cloud, tmp_path):
    (path := tmp_path / "cluster.yaml").write_text(SMALL)
    settings, aws = ClusterSettings(provider="aws", file=str(path)), AwsSettings(**settings_for(cloud))
    plan_launch(ClusterRequest(settings, aws, path, Needs(roles={"data"}), [], 60))
    assert [request["InstanceType"] for request in cloud.requests if request.get("DryRun")] == [
        "m5.large",
        "r6i.4xlarge",
    ]


def test_every_missing_setting_is_named_at_once_without_asking_aws(cloud, plan):
    with pytest.raises(InputError, match=r"Set aws.subnets, aws.security_groups, aws.image, aws.instance_profile;"):
        check(plan(subnets=[], security_groups=[], image=None, instance_profile=None))
    with pytest.raises(InputError, match=r"Set aws\.region"):  # although AWS_DEFAULT_REGION is set
        check(plan(region=None))
    assert not cloud.requests


@pytest.mark.parametrize(
    ("text", "aws", "message"),
    [
        (GCP, {}, "the cluster file is for gcp"),
        (advanced('{KeyName: {{env["NO_SUCH_KEY"]}} }'), {}, "NO_SUCH_KEY"),
        (SMALL.replace("r6i.4xlarge", "8CPU-32GB"), {}, "gives group loaders no EC2 instance type"),
        (SMALL.replace("{instance_type: m5.large}", "{}"), {}, "Set aws.head_type"),
        (advanced("{ImageId: latest_dlami}"), {"image": None}, "Set aws.image"),
        (advanced("{BlockDeviceMapping: []}"), {}, 'Unknown parameter in input: "BlockDeviceMapping". Write'),
        (advanced("{SubnetIds: subnet-1}"), {}, "SubnetIds is not a list"),
        (advanced(f"{{UserData: {'x' * 16000}}}"), {}, "no room for nighttrain's shutdown timer"),
        (advanced("{LaunchTemplate: {LaunchTemplateName: none}}"), {}, "read the launch template of the head"),
        (SMALL, {"image": "ami-0123456789abcdef0"}, "is not in us-west-2"),
        (SMALL.replace("r6i", "r6g"), {}, "group loaders is for x86_64, but r6g.4xlarge needs one for arm64"),
        (SMALL, {"subnets": "subnet-0123"}, "subnet-0123"),
        (SMALL, {"disk_gb": 8}, "Set aws.disk_gb"),
        (SMALL, {"connect": "public"}, "no public address"),
        (SMALL + "zones: [us-west-2b]", {}, "Add a subnet in us-west-2b to aws.subnets"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_what_cannot_be_launched_is_refused(plan, text, aws, message):
    with pytest.raises(InputError, match=message):
        check(plan(text, **aws))


def test_a_zone_without_the_instance_type_is_refused(cloud, plan):
    with pytest.raises(InputError, match=r"group my trainers are in us-west-2d, .* offers g4dn.xlarge"):
        check(plan(subnets=[cloud.subnet_in_d]))


@pytest.mark.parametrize(
    "source",
    [
        {"IpRanges": [{"CidrIp": "0.0.0.0/0"}]},
        {"IpRanges": [{"CidrIp": "128.0.0.0/1"}]},
        {"Ipv6Ranges": [{"CidrIpv6": "::/0"}]},
    ],
)
def test_a_security_group_that_is_open_to_the_world_is_refused(cloud, plan, source, request):
    group = cloud.new_security_group(request.node.name, SSH | source)
    with pytest.raises(InputError, match=f"{group} is open to the world"):
        check(plan(security_groups=[cloud.security_group, group]))


def test_nodes_must_admit_each_other(cloud, plan):
    group = cloud.new_security_group("ssh", SSH | {"IpRanges": [{"CidrIp": "127.0.0.0/8"}]}, admits_itself=False)
    with pytest.raises(InputError, match=f"--group-id {group} --protocol all --source-group {group}"):
        check(plan(security_groups=[group]))
    check(plan(security_groups=[group, cloud.security_group]))


EVERYTHING = {"IpProtocol": "-1"}
HIGH_PORTS = {"IpProtocol": "tcp", "FromPort": 1024, "ToPort": 65535}


@pytest.mark.parametrize(
    ("rule", "source", "problem"),
    [
        (EVERYTHING, "127.66.0.0/16", None),
        (EVERYTHING, "127.9.9.9/32", "Ray's traffic"),
        (EVERYTHING, "127.66.0.0/24", "Ray's traffic"),
        (HIGH_PORTS, "127.66.0.0/16", "SSH pass from the head to group my trainers"),
    ],
)
def test_an_address_range_counts_only_if_it_holds_the_other_nodes(cloud, plan, request, rule, source, problem):
    group = cloud.new_security_group(request.node.name, rule | {"IpRanges": [{"CidrIp": source}]}, admits_itself=False)
    with pytest.raises(InputError, match=problem) if problem else contextlib.nullcontext():
        assert check(plan(security_groups=[group])) == PLACE


def test_a_group_counts_only_if_the_other_nodes_are_in_it(cloud, plan):
    apart = cloud.new_security_group("apart")
    text = SMALL.replace("m5.large}", f"m5.large, advanced_instance_config: {{SecurityGroupIds: [{apart}]}}}}")
    text += f"advanced_instance_config: {{SecurityGroupIds: [{cloud.security_group}]}}"
    with pytest.raises(InputError, match=f"--group-id {cloud.security_group} --protocol all --source-group {apart}"):
        check(plan(text, security_groups=[]))


def test_workers_never_fall_back_on_the_heads_role(plan):
    with pytest.raises(InputError, match=r"Set aws.worker_instance_profile;"):
        check(plan(worker_instance_profile=None))


def test_a_missing_permission_names_the_group(cloud, plan):
    cloud.refuse("RunInstances", DENIED, InstanceType="g4dn.xlarge")
    with pytest.raises(InputError, match=r"group my trainers.*a missing permission.*docs/aws.md") as raised:
        check(plan())
    assert "c2VjcmV0" not in str(raised.value)


def test_no_credentials(plan, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(InputError, match="no valid credentials"):
        check(plan())
    monkeypatch.setenv("AWS_PROFILE", "no-such-profile")
    with pytest.raises(InputError, match=r"no valid credentials.*no-such-profile"):
        check(plan())


def test_an_outage_is_worth_a_retry(cloud, plan):
    cloud.refuse("DescribeSubnets", OUTAGE)
    with pytest.raises(InfrastructureError, match="an outage"):
        check(plan())


def test_a_missing_program_is_named(plan, monkeypatch):
    monkeypatch.setattr(planning, "PROGRAMS", ("ssh", "no-such-rsync"))
    with pytest.raises(InputError, match="needs no-such-rsync on this machine"):
        check(plan())


@pytest.mark.parametrize("config", ['{KeyName: {{env["SECRET"]}} }', '{EbsOptimized: {{env["SECRET"]}} }'])
def test_values_from_the_environment_stay_out_of_errors(cloud, plan, monkeypatch, config):
    monkeypatch.setenv("SECRET", "hunter2-hunter2")
    cloud.refuse("RunInstances", ("InvalidKeyPair.NotFound", "The key pair 'hunter2-hunter2' does not exist"))
    with pytest.raises(InputError) as raised:
        check(plan(advanced(config)))
    assert "hunter2" not in str(raised.value)
    assert raised.value.__suppress_context__


def test_ec2_describes_unknown_instance_types(plan):
    one = plan()
    assert ask_instance_types(["g5g.16xlarge", "m5.metal"], one.options, one.file) == {
        "g5g.16xlarge": InstanceType(cpus=64, gpus=2, accelerator="T4g"),
        "m5.metal": InstanceType(cpus=96),
    }
    with pytest.raises(InputError, match=r"us-west-2 about g99\.huge"):
        ask_instance_types(["g99.huge"], one.options, one.file)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("InsufficientInstanceCapacity", "no capacity"),
        ("UnfulfillableCapacity", "no capacity"),
        ("MaxSpotInstanceCountExceeded", "a quota"),
        ("InstanceLimitExceeded", "a quota"),
        ("RequestLimitExceeded", "an outage"),
        ("503", "an outage"),
        ("AuthFailure.ServiceLinkedRoleCreationNotPermitted", "a missing permission"),
        ("UnauthorizedSSOTokenError", "no valid credentials"),
        ("RequestExpired", "no valid credentials"),
        ("InvalidParameterValue", "a bad request"),
    ],
)
def test_causes(code, cause):
    assert ErrorResponse(code, "").cause == cause


@pytest.mark.parametrize("bad", [{"tags": {"nighttrain:cluster": "x"}}, {"ssh_user": "a; b"}, {"region": "us-west-2a"}])
def test_bad_settings(bad):
    with pytest.raises(ValidationError):
        AwsSettings(**bad)


def test_importing_the_provider_loads_neither_ray_nor_boto():
    code = (
        "import sys, nighttrain.cluster.providers.aws.provider; sys.exit(bool({'ray', 'botocore'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
