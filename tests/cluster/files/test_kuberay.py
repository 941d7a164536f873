import contextlib
import json
import random

import pytest
import yaml

from nighttrain.cluster.files.pods import parse_quantity
from nighttrain.configs.loader import Request
from nighttrain.configs.plan import make_plan
from nighttrain.errors import InputError
from tests.cluster.files.test_properties import JUNK, places
from tests.cluster.kuberay.clusters import group, ray_cluster, small, template


def shape(file):
    return [
        (one.name, one.role, one.min_nodes, one.max_nodes, one.cpus_per_node, one.gpus_per_node) for one in file.groups
    ]


def affinity(*terms):
    rules = [[{"key": key, "operator": "In", "values": values} for key, values in term.items()] for term in terms]
    required = {"nodeSelectorTerms": [{"matchExpressions": expressions} for expressions in rules]}
    return {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}}


@pytest.mark.parametrize(
    "documents",
    [
        [small()],
        [{"kind": "RayJob", "spec": {"entrypoint": "true", "rayClusterSpec": small()["spec"]}}],
        [{"kind": "RayCronJob", "spec": {"jobTemplate": {"rayClusterSpec": small()["spec"]}}}],
        [{"kind": "RayService", "spec": {"rayClusterConfig": small()["spec"]}}],
        [{"kind": "Service"}, None, {"kind": "RayJob", "spec": {"clusterSelector": {}}}, small()],
        [{"apiVersion": "v1", "kind": "List", "items": [small()]}],
    ],
)
def test_the_cluster_is_found_in_whatever_holds_it(read, documents):
    file = read(yaml.safe_dump_all(documents))
    assert (file.format, shape(file)) == ("kuberay", [("trainers", "train", 1, 1, 1, 2), ("data", "data", 1, 1, 2, 0)])


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("500m", 0.5),
        ("1.5", 1.5),
        (2, 2),
        ("1Ki", 1024),
        ("2G", 2e9),
        ("1e3", 1000),
        ("1E", 1e18),
        ("4GB", None),
        (-1, None),
    ],
)
def test_quantities(text, amount):
    assert parse_quantity(text) == amount


@pytest.mark.parametrize(
    ("resources", "spec", "expected"),
    [
        ({"limits": {"cpu": "1500m", "memory": "1G"}, "requests": {"cpu": 1}}, {}, (2, 0, 10**9)),
        ({"requests": {"cpu": "200m", "memory": "1Ki"}, "limits": {"nvidia.com/gpu": 0}}, {}, (1, 0, 1024)),
        ({"limits": {"cpu": 4, "nvidia.com/mig-1g.10gb": 2}}, {}, (4, 2, None)),
        (
            {"limits": {"cpu": 4, "nvidia.com/gpu": 2}},
            {"rayStartParams": {"num-cpus": "0", "num-gpus": 1}},
            (0, 1, None),
        ),
        ({"limits": {"cpu": 4}}, {"resources": {"CPU": "3", "GPU": "1", "memory": "1Mi"}}, (3, 1, 1 << 20)),
        ({"limits": {"nvidia.com/gpu": 4}}, {}, (4, 4, None)),
    ],
)
def test_resources_are_as_kuberay_gives_them_to_ray(read, resources, spec, expected):
    [node] = read(ray_cluster(group("a", spec=spec, container={"resources": resources}))).groups
    assert (node.cpus_per_node, node.gpus_per_node, node.memory_bytes) == expected


@pytest.mark.parametrize(
    ("counts", "autoscales", "expected"),
    [
        ({"replicas": 3, "minReplicas": 1, "maxReplicas": 5}, False, (3, 3)),
        ({"replicas": 3, "minReplicas": 1, "maxReplicas": 5}, True, (1, 5)),
        ({"replicas": 9, "maxReplicas": 5, "numOfHosts": 2}, False, (10, 10)),
        ({"minReplicas": 2}, False, (2, 2)),
        ({"replicas": 3, "maxReplicas": 2**31 - 1}, True, (0, 3)),
        ({"replicas": 3, "suspend": True}, False, (0, 0)),
    ],
)
def test_the_number_of_pods(read, counts, autoscales, expected):
    cluster = ray_cluster({"groupName": "a", "template": template(), **counts}, enableInTreeAutoscaling=autoscales)
    node = read(cluster).groups[-1]
    assert (node.min_nodes, node.max_nodes) == expected


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        ({"nodeSelector": {"cloud.google.com/gke-accelerator": "nvidia-h100-mega-80gb"}}, "H100"),
        ({"nodeSelector": {"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-80GB"}}, "A100"),
        ({"nodeSelector": {"nvidia.com/gpu.present": True, "nvidia.com/gpu.product": "Tesla-T4"}}, "T4"),
        ({"nodeSelector": {"karpenter.k8s.aws/instance-gpu-name": "a10g"}}, "A10G"),
        ({"nodeSelector": {"karpenter.k8s.aws/instance-family": "p5"}}, "H100"),
        ({"nodeSelector": {"node.kubernetes.io/instance-type": "Standard_NC24ads_A100_v4"}}, "A100"),
        ({"nodeSelector": {"node.kubernetes.io/instance-type": "p4d.24xlarge"}}, "A100"),
        ({"nodeSelector": {"cloud.google.com/gke-accelerator": "${A100_OR_SO}", "pool": "a100"}}, None),
        (affinity({"node.kubernetes.io/instance-type": ["g6.xlarge", "g6.12xlarge"]}), "L4"),
        (affinity({"node.kubernetes.io/instance-type": ["g6.xlarge", "g5.xlarge"]}), None),
        (affinity({"accelerator": ["nvidia-l4"]}, {"zone": ["a"]}), None),
        ({"spec": {"labels": {"ray.io/accelerator-type": "H20"}}, "nodeSelector": {"gpu": "t4"}}, "H20"),
        ({"spec": {"rayStartParams": {"resources": '"{\\"accelerator_type:L40S\\": 1}"'}}}, "L40S"),
    ],
)
def test_the_gpu_type_is_named_only_if_it_is_certain(read, pod, expected):
    assert read(ray_cluster(group("a", gpus=1, **pod))).groups[0].accelerator == expected


def test_a_role_is_a_label_of_the_group_or_of_its_pods(read):
    by_pod = group("b", gpus=1)
    by_pod["template"]["metadata"] = {"labels": {"nighttrain/role": "data"}}
    by_group = group("a", gpus=1, spec={"labels": {"nighttrain/role": "validate"}})
    assert [one.role for one in read(ray_cluster(by_group, by_pod, group("c", gpus=1))).groups] == [
        "validate",
        "data",
        "train",
    ]


def test_helm_values_are_merged_with_the_charts_own(read):
    file = read(
        """
        image: {repository: team/ray, tag: 7}
        common: {containerEnv: [{name: A, value: b}]}
        head: {enableInTreeAutoscaling: true}
        worker:
          resources: {limits: {nvidia.com/gpu: 2, memory: 8Gi}}
          nodeSelector: {cloud.google.com/gke-accelerator: nvidia-l4}
          sidecarContainers: [{name: logs, image: fluent}]
        additionalWorkerGroups:
          unused: {disabled: true}
          loaders: {replicas: 0, maxReplicas: 3, resources: {requests: {cpu: 16}}}
        """
    )
    assert shape(file) == [("workergroup", "train", 1, 5, 1, 2), ("loaders", "data", 0, 3, 16, 0)]
    ray, logs = file.groups[0].node_config["template"]["spec"]["containers"]
    assert (ray["image"], ray["env"], logs["name"]) == ("team/ray:7", [{"name": "A", "value": "b"}], "logs")
    assert file.groups[0].accelerator == "L4"
    assert shape(read("ray-cluster: {worker: {replicas: 2}}")) == [("workergroup", "train", 2, 2, 1, 0)]


def test_it_is_read_as_kubectl_reads_it(read):
    text = yaml.safe_dump(small(volumes=[{"name": "a", "configMap": {"defaultMode": "MODE", "items": None}}]))
    [volume] = read(text.replace("MODE", "0755")).groups[0].node_config["template"]["spec"]["volumes"]
    assert volume["configMap"] == {"defaultMode": 0o755}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ({"kind": "RayJob", "spec": {"clusterSelector": {"a": "b"}}}, "spec.rayClusterSpec.headGroupSpec is missing"),
        (small(memory="4GB"), 'limits.memory is "4GB". Write a quantity'),
        (small(cpu="${CPUS}"), "envsubst"),
        (small(spec={"minReplicas": 2}), "minReplicas is 2, above maxReplicas (1)"),
        (small(spec={"maxReplica": 2}), "Did you mean maxReplicas?"),
        (small(container={"resources": {"limit": {"cpu": 1}}}), "Did you mean limits?"),
        (small(spec={"rayStartParams": {"resources": "{a"}}), "Write JSON"),
        (ray_cluster(group("a"), group("a")), "a name of its own"),
        (ray_cluster(group("a", spec={"template": {}})), "template.spec.containers is missing"),
        ({"worker": {"replica": 2}}, "worker.replica is 2, but there is no such key"),
        ("head_node: {}\n---\nhead_node: {}", "holds 2 YAML documents"),
    ],
)
def test_mistakes_are_named(refusal, content, expected):
    assert expected in refusal(content)


@pytest.mark.parametrize("cluster", [small(), ray_cluster(), ray_cluster(head={"template": template(gpus=4)})])
def test_it_can_be_rehearsed_even_without_workers(read, path, cluster):
    read(cluster)
    overrides = {"cluster.file": str(path), "cluster.logical_gpus": True}
    layout = make_plan(Request("p2p/signal", path.parent, overrides=overrides)).layout
    assert layout.trainers == 2


def test_a_damaged_file_is_refused_or_gives_a_sound_shape(read):
    rng, accepted = random.Random(3), 0
    pod = affinity({"node.kubernetes.io/instance-type": ["g6.xlarge"]})
    values = {"image": {"tag": 1}, "head": {"labels": {"a": "b"}}, "worker": {"replicas": 1, **pod}}
    for _ in range(150):
        content = json.loads(json.dumps(rng.choice([small(spec={"rayStartParams": {"labels": "a=b"}}, **pod), values])))
        parent, key = rng.choice(list(places(content)))
        parent[key] = rng.choice(JUNK)
        with contextlib.suppress(InputError):
            assert all(0 <= one.min_nodes <= one.max_nodes for one in read(json.dumps(content)).groups)
            accepted += 1
    assert 0 < accepted < 150
