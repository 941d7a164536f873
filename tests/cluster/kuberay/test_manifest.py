"""What becomes of a team's RayCluster, and what is refused without asking Kubernetes."""

import importlib.metadata
import re
import tomllib

import pytest
import yaml
from typer.testing import CliRunner

from nighttrain.cli import app
from nighttrain.cluster.files import read_cluster_file
from nighttrain.cluster.layout import at_full_size
from nighttrain.cluster.providers.kuberay import manifest
from nighttrain.cluster.providers.kuberay.images import ray_version
from nighttrain.cluster.providers.kuberay.planning import PERMISSIONS
from nighttrain.cluster.providers.kuberay.settings import KubeRaySettings
from nighttrain.errors import InputError
from tests.cluster.kuberay.clusters import group, ray_cluster, small, template
from tests.support.docs import ROOT

RAY = importlib.metadata.version("ray")


@pytest.fixture
def made(tmp_path):
    def make(*documents, **settings):
        (tmp_path / "cluster.yaml").write_text(yaml.safe_dump_all(documents))
        file = read_cluster_file(tmp_path / "cluster.yaml")
        layout = at_full_size(file, "data-nodes", None, None, None)
        return manifest.ray_cluster("abc", file, layout, KubeRaySettings(**settings))

    return make


def test_a_pod_template_gets_only_a_label_and_shared_memory(made):
    container = {
        "command": ["bash", "-c", "exec ${KUBERAY_GEN_RAY_START_CMD}"],
        "env": [{"name": "A", "value": "$(B)"}],
    }
    theirs = small(container=container, hostNetwork=True, aFieldOfNextYear={"a": [1, {"b": "{{ .Data }}"}]})
    ours = made(theirs)["spec"]["workerGroupSpecs"][0]
    assert ours["labels"] == {"nighttrain/group": "train-0", "ray-subcluster": "train"}
    assert ours["template"].pop("metadata") == {"labels": {"nighttrain/cluster": "abc"}}
    assert ours["template"]["spec"].pop("volumes") == [{"name": "nighttrain-shm", "emptyDir": {"medium": "Memory"}}]
    assert ours["template"]["spec"]["containers"][0].pop("volumeMounts")[0]["mountPath"] == "/dev/shm"
    assert ours["template"] == theirs["spec"]["workerGroupSpecs"][0]["template"]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"medium": "Memory", "sizeLimit": "64Mi"}, {"medium": "Memory"}),
        ({"medium": "Memory", "sizeLimit": "2Gi"}, {"medium": "Memory"}),
        ({"medium": "Memory", "sizeLimit": "20Gi"}, {"medium": "Memory", "sizeLimit": "20Gi"}),
        ({}, {"medium": "Memory"}),
        (None, {"medium": "Memory"}),
    ],
)
def test_their_shared_memory_stays_if_it_is_large_enough(made, given, expected):
    mount = {"volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}]}
    cluster = made(small(memory="32Gi", container=mount, volumes=[{"name": "shm", "emptyDir": given}]))
    assert cluster["spec"]["workerGroupSpecs"][0]["template"]["spec"]["volumes"] == [
        {"name": "shm", "emptyDir": expected}
    ]


def test_the_dashboard_is_private_and_needs_the_token(made):
    container = {
        "ports": [
            {"name": "ui", "containerPort": 8265, "hostPort": 80},
            {"name": "gcs", "containerPort": 6379, "hostPort": 1},
        ],
        "env": [{"name": "RAY_AUTH_MODE", "value": "disabled"}],
    }
    head = {
        "serviceType": "LoadBalancer",
        "enableIngress": True,
        "headService": {"spec": {"type": "NodePort"}},
        "template": template(container=container, hostNetwork=True),
    }
    spec = made(
        ray_cluster(group("a"), head=head, authOptions={"mode": "disabled"}, headServiceAnnotations={"a": "b"})
    )["spec"]
    assert (spec["authOptions"], spec["headGroupSpec"]["serviceType"]) == ({"mode": "token"}, "ClusterIP")
    assert manifest.ray_container(spec["headGroupSpec"])["ports"][-1] == {"name": "dashboard", "containerPort": 8265}
    assert not re.search("Ingress|headService|hostPort|hostNetwork|disabled", str(spec))


def test_it_shares_nothing_with_the_cluster_that_the_file_is_for(made):
    annotations = {"ray.io/external-storage-namespace": "prod", "argocd.argoproj.io/tracking-id": "prod", "team": "ml"}
    head = {"template": template(container={"env": [{"name": "RAY_REDIS_ADDRESS", "value": "prod:6379"}]})}
    metadata = {"name": "prod", "annotations": annotations, "labels": {"cost": "ml"}}
    cluster = made(ray_cluster(head=head, metadata=metadata, gcsFaultToleranceOptions={"redisAddress": "prod"}))
    assert "prod" not in str(cluster)
    assert (cluster["metadata"]["annotations"], cluster["metadata"]["labels"]["cost"]) == ({"team": "ml"}, "ml")


def test_their_service_selects_none_of_our_pods(made):
    theirs = small()
    labels = {"app": "serving", "team": "ml", "app.kubernetes.io/instance": "production"}
    theirs["spec"]["headGroupSpec"]["template"]["metadata"] = {"labels": labels}
    service = {"apiVersion": "v1", "kind": "Service", "spec": {"type": "LoadBalancer", "selector": {"app": "serving"}}}
    ours = made(theirs, service)["spec"]["headGroupSpec"]["template"]["metadata"]["labels"]
    assert ours == {"team": "ml", "nighttrain/cluster": "abc"}


def test_a_service_for_other_pods_costs_ours_no_label_and_one_for_any_head_is_named(made, tmp_path):
    theirs = small()
    theirs["spec"]["headGroupSpec"]["template"]["metadata"] = {"labels": {"app": "ray"}}
    services = [
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"selector": selector}}
        for name, selector in {"redis": {"app": "redis"}, "heads": {"ray.io/node-type": "head"}}.items()
    ]
    assert made(theirs, *services)["spec"]["headGroupSpec"]["template"]["metadata"]["labels"]["app"] == "ray"
    assert "Service heads would select nighttrain's pods too" in read_cluster_file(tmp_path / "cluster.yaml").notes[-1]


def test_a_config_map_keeps_its_text(tmp_path):
    data = {"mode": "0644", "a.py": 'print("{{0}}".format())', "page.j2": "Hello\n{# a comment #}\n{{ title }}\n"}
    script = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "script"}, "data": data}
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump_all([small(), script]))
    assert read_cluster_file(tmp_path / "cluster.yaml").config_maps["script"]["data"] == data


def test_groups_keep_their_range_in_replicas_and_the_head_gets_no_work(made):
    hosts = group("gpu", 2, spec={"numOfHosts": 4, "resources": {"GPU": "1"}})
    data = group("data", 0, 3, spec={"replicas": 2, "rayStartParams": {"num-cpus": 7, "labels": "disk=ssd"}})
    spec = made(ray_cluster(hosts, data, enableInTreeAutoscaling=True), image="ours:1")["spec"]
    hosts, data = spec["workerGroupSpecs"]
    assert [[one[key] for key in ("replicas", "minReplicas", "maxReplicas")] for one in (hosts, data)] == [
        [2, 2, 2],
        [0, 0, 3],
    ]
    assert (hosts["resources"], hosts["rayStartParams"]) == ({"GPU": "1", "CPU": "1"}, {})
    assert (data["rayStartParams"], data["labels"]["disk"]) == ({"num-cpus": "7"}, "ssd")
    assert spec["headGroupSpec"]["rayStartParams"] == {"num-cpus": "0", "num-gpus": "0", "dashboard-host": "0.0.0.0"}
    assert (spec["autoscalerOptions"], spec["rayVersion"]) == ({"version": "v2"}, RAY)
    assert {manifest.ray_container(one)["image"] for one in manifest.groups_of(spec).values()} == {"ours:1"}


def test_a_head_with_the_only_gpus_trains(made):
    spec = made(ray_cluster(group("data"), head={"template": template(gpus=4, cpu="8")}))["spec"]
    assert [one["groupName"] for one in spec["workerGroupSpecs"]] == ["data"]
    assert spec["headGroupSpec"]["labels"]["nighttrain/group"] == "train-0"
    assert spec["headGroupSpec"]["rayStartParams"] == {"num-cpus": "8", "dashboard-host": "0.0.0.0"}


@pytest.mark.parametrize(
    ("cluster", "expected"),
    [
        ({"worker_nodes": [{"instance_type": "g5.xlarge"}]}, "has no pod templates"),
        (ray_cluster(group("g" * 64)), "at most 63 letters"),
        (ray_cluster(group("my_gpus")), "name of the group my_gpus"),
        (small(memory="512Mi"), "memory limit of the group trainers is 512Mi"),
        (small(spec={"resources": {"a": "1"}, "rayStartParams": {"num-gpus": "1"}}), "in rayStartParams too"),
        (small(container={"image": "rayproject/ray:2.40.0-gpu"}), "of the group trainers says Ray 2.40.0, and needs"),
        (small(container={"image": f"docker.io/rayproject/ray:{RAY}-py310"}), "says Python 3.10, and needs 3.11"),
        (small(container={"image": "$REGISTRY/ray"}), "envsubst"),
        (ray_cluster(rayVersion="2.9.0"), "the file's rayVersion says Ray 2.9.0"),
        (small(serviceAccountName="{{env.NEVER_SET}}"), "NEVER_SET}} has no value"),
        (small(volumes=["data"]), "a value of the wrong type"),
        (small(), "there is no kubeconfig at"),
    ],
)
def test_what_cannot_work_is_refused_without_a_server(plan_of, cluster, expected):
    with pytest.raises(InputError, match=expected):
        plan_of(cluster)


def test_the_nodes_must_agree_and_a_tag_is_believed_before_the_file():
    assert ray_version({"a": f"rayproject/ray:{RAY}-py312-gpu", "b": "team/ray:2.1.0"}, "2.9.0") == RAY
    with pytest.raises(InputError, match="all nodes need the same Python"):
        ray_version({"a": f"rayproject/ray:{RAY}-py312", "b": f"rayproject/ray:{RAY}-py311"}, None)


def test_the_shipped_role_permits_what_is_checked_and_no_more():
    _, role, _ = yaml.safe_load_all((ROOT / "kubernetes/rbac.yaml").read_text())
    permitted = {resource: rule["verbs"] for rule in role["rules"] for resource in rule["resources"]}
    assert permitted == PERMISSIONS | {"namespaces": ["get"]}


def test_the_image_and_the_deployment_name_what_exists():
    dockerfile, project = (ROOT / "Dockerfile").read_text(), tomllib.loads((ROOT / "pyproject.toml").read_text())
    extras = set(re.search(r"/src\[(.*)\]", dockerfile)[1].split(","))
    assert "kuberay" in extras <= project["project"]["optional-dependencies"].keys()
    sent = {line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line.startswith("!")}
    assert {link.resolve().name for link in (ROOT / "nighttrain").iterdir() if link.is_symlink()} < sent
    assert all((ROOT / name).exists() for name in sent)
    _, deployment = yaml.safe_load_all((ROOT / "kubernetes/serve.yaml").read_text())
    program, *arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    assert (program, CliRunner().invoke(app, [*arguments, "--help"]).exit_code) == ("nighttrain", 0)
