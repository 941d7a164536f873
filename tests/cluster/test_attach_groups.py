"""Clusters as KubeRay, Anyscale and people start them. `tests/flows/test_attach.py` runs on a real one."""

import itertools
import json
import re

import pytest
from packaging.requirements import Requirement

from nighttrain.cluster.files import read_cluster_file
from nighttrain.cluster.jobs.inspection import check_nodes
from nighttrain.cluster.layout import at_full_size
from nighttrain.cluster.plan import ClusterPlan
from nighttrain.cluster.providers.attach.groups import Node, find_groups
from nighttrain.cluster.providers.attach.planning import with_cluster_labels
from nighttrain.cluster.settings import ClusterSettings
from nighttrain.configs.preset import cluster_path
from nighttrain.errors import InputError
from tests.cluster.kuberay.clusters import ray_cluster, template

_ids = itertools.count()


def node(cpus, gpus=0, accelerator=None, head=False, **labels):
    named = {"group": "ray.io/node-group", "subcluster": "ray-subcluster"}
    resources = {"CPU": cpus, "GPU": gpus} | ({f"accelerator_type:{accelerator}": 1} if accelerator else {})
    labels = {named[key]: value for key, value in labels.items()}
    return Node.of({"node_id": f"n{next(_ids)}", "resources_total": resources, "labels": labels, "is_head_node": head})


def layout_on(nodes, file=None, placement="data-nodes"):
    shape, _ = find_groups(nodes, file and read_cluster_file(cluster_path(file)))
    return with_cluster_labels(at_full_size(shape, placement, None, None, None), shape, logical_gpus=False)


def test_unlabelled_nodes_are_grouped_by_their_resources_and_found_by_id():
    nodes = [node(4, head=True), node(8, 1, "A10G"), node(16), node(96, 8, "A100"), node(16), node(96, 8, "A100")]
    layout = layout_on(nodes)
    assert [layout.group_of(one.labels).role for one in nodes[1:]] == ["validate", "data", "train", "data", "train"]
    assert (layout.group_of(nodes[0].labels), layout.trainers) == (None, 16)
    assert layout.data_selector == {
        "ray.io/node-id": f"in({nodes[2].labels['ray.io/node-id']},{nodes[4].labels['ray.io/node-id']})"
    }


def test_a_head_that_is_alone_does_the_work():
    assert layout_on([node(8, 2, "T4", head=True)], placement="anywhere").trainers == 2


def test_a_running_head_is_found_by_a_file_that_has_only_a_head(tmp_path):
    (file := tmp_path / "alone.yaml").write_text(json.dumps(ray_cluster(head={"template": template(gpus=2, cpu="8")})))
    head = node(8, 2, "T4", head=True)
    assert layout_on([head], str(file), "anywhere").group_of(head.labels).role == "train"


def test_a_file_adds_a_group_that_has_no_node_yet_if_the_autoscaler_knows_its_label(tmp_path):
    nodes = [node(0, head=True), node(40, 4, "T4", group="trainers")]
    with pytest.raises(InputError, match="could not start a node of data"):
        layout_on(nodes, "autoscaling", "anywhere")
    text = re.sub(
        r"- name: (\w+)", r"- name: \1\n    labels: {ray.io/node-group: \1}", cluster_path("autoscaling").read_text()
    )
    (tmp_path / "labelled.yaml").write_text(text)
    layout = layout_on(nodes, str(tmp_path / "labelled.yaml"), "anywhere")
    assert [(group.cpus_per_node, group.max_nodes) for group in layout.groups] == [(40, 4), (16, 4)]
    assert layout.data_selector == {"ray.io/node-group": "in(data,trainers)"}


def test_a_files_roles_hold_on_nodes_that_have_none_of_its_labels():
    layout = layout_on(
        [node(0, head=True), *(node(16, 1, "A10G") for _ in range(9)), node(96, 8, "A100"), node(16)], "nightly"
    )
    assert (layout.train_group.accelerator, layout.validation_group.accelerator) == ("A100", "A10G")


def test_data_tasks_name_their_one_subcluster_or_are_refused():
    nodes = [node(8, 1, "T4", group="gpu", subcluster="train"), node(16, group="cpu", subcluster="data")]
    assert layout_on(nodes).data_selector == {"ray.io/node-group": "cpu", "ray-subcluster": "data"}
    with pytest.raises(InputError, match=r"cpu \(data\), gpu \(train\).*ingest.placement=data-nodes"):
        layout_on(nodes, placement="anywhere")


def test_another_ray_and_python_are_named_in_one_message():
    nodes = [node(8, 1, "T4", group="gpu"), node(16, group="cpu")]
    machines = [{"python": "3.9.2", "gpu": None, "packages": {"ray": "2.40.0", "timm": timm}} for timm in ("1.0", None)]
    found = [
        {"labels": one.labels, "is_head": False, "machine": machine}
        for one, machine in zip(nodes, machines, strict=True)
    ]
    with pytest.raises(InputError) as refusal:
        check_nodes(
            found,
            ClusterPlan(ClusterSettings(), layout_on(nodes), None),
            [Requirement("ray>=2.61"), Requirement("timm")],
        )
    for problem in (
        "Python 3.9.2, and needs 3.11 or later (on cpu, gpu)",
        "ray 2.40.0, and needs >=2.61",
        "lacks timm (on cpu)",
        "cluster.logical_gpus=true (on gpu)",
    ):
        assert problem in str(refusal.value)
