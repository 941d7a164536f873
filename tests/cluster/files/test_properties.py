import contextlib
import copy
import json
import random

from nighttrain.errors import InputError

TYPES = ["m5.large", "r6i.4xlarge", "g5.xlarge", "g4dn.12xlarge", "a2-highgpu-2g", "unknown"]
JUNK = [None, True, -1, 0, 2.5, 10**400, "", "x", "{{env.NEVER_SET}}", "\ud800", [], [1], [{}], {}, {"a": {"b": []}}]


def in_every_format(rng):
    current, legacy, types = [], [], {"head": {"node_config": {"InstanceType": "m5.large"}}}
    for name in "abcd"[: rng.randint(1, 4)]:
        instance_type, spot, least = rng.choice(TYPES), rng.random() < 0.5, rng.randint(0, 2)
        most = least + rng.randint(0, 2)
        shared = {
            "labels": rng.choice([{}, {}, {"ray-subcluster": rng.choice(["train", "data", "validation"])}]),
            "resources": rng.choice([{}, {"CPU": 3}, {"GPU": 1, "disk": 2}]),
        }
        named = {"name": name, "instance_type": instance_type, **shared}
        counts = {"min_workers": least, "max_workers": most}
        current.append(named | {"min_nodes": least, "max_nodes": most, "market_type": "SPOT" if spot else "ON_DEMAND"})
        legacy.append(named | counts | {"use_spot": spot})
        market = {"InstanceMarketOptions": {"MarketType": "spot"}} if spot else {}
        types[name] = shared | counts | {"node_config": {"InstanceType": instance_type, **market}}
    head = {"instance_type": "m5.large"}
    return [
        {"head_node": head, "worker_nodes": current, "zones": ["us-east-1a"], "max_resources": {"GPU": 99}},
        {"head_node_type": head, "worker_node_types": legacy, "aws": {"ImageId": "ami-1"}},
        {"provider": {"type": "aws"}, "head_node_type": "head", "available_node_types": types, "max_workers": 20},
    ]


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def test_one_cluster_reads_the_same_in_every_format(read):
    rng = random.Random(1)
    for _ in range(25):
        current, legacy, launcher = (
            [group.model_dump(exclude={"node_config"}) for group in read(json.dumps(content)).groups]
            for content in in_every_format(rng)
        )
        assert current == legacy == launcher


def test_a_damaged_file_is_refused_or_gives_a_sound_shape(read):
    rng = random.Random(2)
    accepted = 0
    for _ in range(200):
        content = copy.deepcopy(rng.choice(in_every_format(rng)))
        parent, key = rng.choice(list(places(content)))
        parent[key] = rng.choice(JUNK)
        with contextlib.suppress(InputError):
            groups = read(json.dumps(content)).groups
            accepted += 1
            assert all(0 <= group.min_nodes <= group.max_nodes for group in groups)
            assert len({group.name for group in groups}) == len(groups)
    assert 0 < accepted < 200
