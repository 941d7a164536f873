import gzip
import importlib.util
import json
import runpy
from pathlib import Path

import pytest

from nighttrain.cluster.files import InstanceType, refuse_unknown_resources
from nighttrain.cluster.files.instance_types import look_up
from nighttrain.errors import InputError


def installed(package, file):
    return Path(importlib.util.find_spec(package).origin).parent / file


def test_aws_rules_agree_with_ec2s_own_list():
    listed = json.loads(gzip.decompress(installed("moto", "ec2/resources/instance_types.json.gz").read_bytes()))
    ray_names = runpy.run_path(str(installed("ray", "util/accelerators/accelerators.py"))).values()
    known = {name: ours for name in listed if (ours := look_up(name))}
    assert len(known) > 0.85 * len(listed)
    for name, ours in known.items():
        gpu = listed[name].get("GpuInfo", {}).get("Gpus", [{"Count": 0, "Name": None}])[0]
        accelerator = {"RTX PRO Server 6000": "RTX-PRO-6000"}.get(gpu["Name"], gpu["Name"])
        assert ours == InstanceType(
            cpus=listed[name]["VCpuInfo"]["DefaultVCpus"], gpus=gpu["Count"], accelerator=accelerator
        ), name
        assert not ours.gpus or ours.accelerator in ray_names


@pytest.mark.parametrize(
    ("name", "cpus", "gpus", "accelerator"),
    [
        ("n2d-highmem-48", 48, 0, None),
        ("c3-standard-8-lssd", 8, 0, None),
        ("n2-custom-6-20480", 6, 0, None),
        ("custom-4-8192-ext", 4, 0, None),
        ("g2-standard-16", 16, 1, "L4"),
        ("g2-standard-32", 32, 1, "L4"),
        ("g2-standard-48", 48, 4, "L4"),
        ("a2-highgpu-4g", 48, 4, "A100"),
        ("a3-megagpu-8g", 208, 8, "H100"),
        ("n1-standard-32-nvidia-tesla-t4-2", 32, 2, "T4"),
        ("a2-highgpu-2g-nvidia-a100-40gb-2", 24, 2, "A100"),
        ("a3-megagpu-8g-nvidia-h100-mega-80gb-8", 208, 8, "H100"),
        ("8CPU-32GB-1xT4", 8, 1, "T4"),
    ],
)
def test_other_names(name, cpus, gpus, accelerator):
    assert look_up(name) == InstanceType(cpus=cpus, gpus=gpus, accelerator=accelerator)


@pytest.mark.parametrize("name", ["g5.3xlarge", "p9.48xlarge", "m5.huge", "m5.0xlarge", "g2-standard-5", "m5", ""])
def test_no_guess_is_made(name):
    assert look_up(name) is None


def test_an_unknown_type_reads_but_does_not_run_until_it_is_described(read, path):
    content = {"head_node": {"instance_type": "h.1"}, "worker_nodes": [{"name": "new", "instance_type": "q9.big"}]}
    file = read(content)
    assert (file.groups[0].cpus_per_node, file.groups[0].gpus_per_node) == (None, None)
    with pytest.raises(InputError, match=r"group new .* q9\.big.*cluster\.instance_types=\{q9\.big: \{cpus"):
        refuse_unknown_resources(file, path)

    file = read(content, instance_types={"q9.big": InstanceType(cpus=8, gpus=2, accelerator="X1")})
    refuse_unknown_resources(file, path)
    assert file.groups[0].describe() == "0–10 × (8 CPU, 2 X1)"
