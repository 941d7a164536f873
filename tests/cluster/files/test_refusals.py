import pytest


def workers(*changes):
    return {"worker_nodes": [{"instance_type": "g5.xlarge", **change} for change in changes]}


def launcher(top=(), **change):
    types = {"head": {"node_config": {"InstanceType": "m5.large"}}}
    types["w"] = types["head"] | change
    return {"provider": {"type": "aws"}, "head_node_type": "head", "available_node_types": types, **dict(top)}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "is empty. Give an Anyscale"),
        ("- a", 'holds ["a"], which is not a mapping'),
        ({"cluster": {"provider": "local"}}, "looks like a settings file"),
        ({"apiVersion": "v1", "kind": "Pod"}, "Kubernetes manifest without a RayCluster"),
        ({"compute_config": "ours:2"}, "only names a config"),
        ({"colour": "red"}, "describes no nodes"),
        ({"workers_nodes": []}, "Did you mean worker_nodes?"),
        ({"head_node": {}, "worker_node": []}, "Did you mean worker_nodes?"),
        ({"head_node": "m5.large"}, 'head_node is "m5.large", which is not a mapping'),
        ({"head_node": {}, "worker_node_types": []}, "Rename it to head_node_type"),
        ({"worker_nodes": {"name": "a"}}, "which is not a list"),
        ({"worker_nodes": [{"name": "a"}]}, "worker_nodes.0.instance_type is missing"),
        (workers({"max_node": 4}), "worker_nodes.0.max_node is 4, but there is no such key. Did you mean max_nodes?"),
        (workers({"minNodes": 4}), "Did you mean min_nodes?"),
        (workers({"min_workers": 4}), "Rename it to min_nodes"),
        (workers({"min_nodes": 4, "max_nodes": 2}), "min_nodes is 4, above max_nodes (2)"),
        (workers({"min_nodes": 11}), "above max_nodes (by default 10)"),
        (workers({"min_nodes": -1}), "min_nodes is -1. Write a whole number"),
        (workers({"max_nodes": 1.5}), "max_nodes is 1.5. Write a whole number"),
        (workers({"max_nodes": 10**400}), "Write a whole number, from 0 to"),
        (workers({"resources": {"accelerator_type:" + "k" * 2000: 1}}), "a name of 2,017 characters"),
        (workers({"max_nodes": True}), "max_nodes is true. Write a whole number"),
        (workers({"name": "a"}, {"name": "a"}), 'worker_nodes.1.name is "a", but an earlier group'),
        (workers({"market_type": "cheap"}), "Write one of ON_DEMAND, SPOT, PREFER_SPOT"),
        (workers({"resources": {"GPU": -1}}), "resources.GPU is -1"),
        (workers({"resources": {"num_gpus": 1}}), "Rename it to GPU"),
        (workers({"role": "trainer"}), "Write one of train, data, validate"),
        (workers({"role": "train", "labels": {"nighttrain/role": "data"}}), "Keep one"),
        (workers({"labels": {"ray_subcluster": "data"}}), "Did you mean ray-subcluster?"),
        (workers({"min_nodes": 2}) | {"max_resources": {"GPU": 1}}, "max_resources.GPU is 1, but"),
        (launcher({"head_node_type": "boss"}), "Name one of available_node_types: head, w"),
        (launcher({"max_workers": 1}, min_workers=2, max_workers=2), "minimums add up to 2"),
        (launcher({"provider": {"type": "amazon"}}), 'provider.type is "amazon". Write one of aws'),
        (launcher(max_nodes=2), "Rename it to max_workers"),
        (launcher(node_config={"instance_type": "m5.large"}), "Did you mean InstanceType?"),
        (launcher(node_config={}), "available_node_types.w.node_config.InstanceType is missing"),
        ({"provider": {"type": "external"}}, "available_node_types is missing"),
        ({"provider": {"type": "local", "worker_ips": ["127.0.0.2"]}}, "set cluster.provider=attach"),
        (launcher({"available_node_types": {"k" * 2000: {}}}), "a name of 2,000 characters"),
        (workers(*[{}] * 501), "with 501 entries. Keep at most 500"),
    ],
)
def test_the_message_names_the_key_the_value_and_the_fix(refusal, content, expected):
    assert expected in refusal(content)
