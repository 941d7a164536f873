import pytest

GPU, CPU = {"instance_type": "g5.xlarge"}, {"instance_type": "m5.large"}


def sub(group, value):
    return {**group, "labels": {"ray-subcluster": value}}


@pytest.mark.parametrize(
    ("groups", "roles"),
    [
        ([CPU, GPU, GPU, CPU], "data train validate data"),
        ([CPU, CPU], "train data"),
        ([{**CPU, "role": "data"}, CPU], "data train"),
        ([{**GPU, "resources": {"GPU": 0}}, GPU], "data train"),
        ([{**GPU, "max_nodes": 0}, GPU], "train train"),
        ([GPU, {**GPU, "role": "train"}], "validate train"),
        ([GPU, {**GPU, "labels": {"nighttrain/role": "Train"}}], "validate train"),
        ([sub(GPU, "validation"), GPU], "validate train"),
        ([{**sub(GPU, "validation"), "role": "train"}], "train"),
        ([sub(GPU, "tenant-a"), sub(CPU, "tenant-a")], "train data"),
        ([sub(CPU, "train"), sub(GPU, "train")], "data train"),
        ([CPU, sub(CPU, "train")], "data train"),
        ([GPU, sub(GPU, "train"), sub(GPU, "validation")], "data train validate"),
        ([{"instance_type": "p9.48xlarge"}, GPU, {"instance_type": "q1.big"}], "train validate data"),
    ],
)
def test_roles(read, groups, roles):
    assert [group.role for group in read({"worker_nodes": groups}).groups] == roles.split()


def test_a_spare_gpu_group_is_said_to_get_no_work(read):
    file = read({"worker_nodes": [{**GPU, "name": name, "max_nodes": 1} for name in "abc"]})
    assert file.notes == ["c gets no work, because only the first group with the role validate is used: b."]
