import pytest

pytestmark = pytest.mark.slow


def test_every_node_is_tried_and_every_rank_takes_part_in_the_collectives(cluster):
    run = cluster.new_run({"p2p.sizes": 4096, "p2p.iterations": 3, "p2p.warmup": 1})
    health = run.run("health")
    assert health.status == "completed", health.failure
    devices = {one["name"]: one for one in health.details["devices"]}
    assert list(devices) == ["trainers-0", "data-0"]
    for device in devices.values():
        assert (list(device["rates"]), device.get("clock_skew_s", 0)) == (["matmul", "memory", "host_to_device"], 0)
        assert device["disk"]["free_gib"] > 0

    collectives = run.run("collectives")
    assert [table.title for table in collectives.tables] == [
        "gloo within a node, 3 ranks",
        "gloo across 2 nodes, 4 ranks",
    ]
