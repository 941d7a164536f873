"""What is found on the nodes before the first stage, and who is blamed when a GPU breaks in one."""

from types import SimpleNamespace

import pytest
import torch

from nighttrain.cluster import cuda
from nighttrain.cluster.jobs.failures import Failed, failure_here
from nighttrain.cluster.jobs.inspection import check_nodes, raise_problems
from nighttrain.cluster.jobs.trainers import _root_cause
from nighttrain.cluster.plan import ClusterPlan
from nighttrain.cluster.settings import ClusterSettings
from nighttrain.common.user_code import blaming
from nighttrain.errors import InfrastructureError, InputError
from nighttrain.record import Failure
from tests.cluster.test_gpus import H100
from tests.support.data import layout_of
from tests.support.simulated_gpu import simulated_gpus

ECC = "CUDA error: uncorrectable ECC error encountered"


@pytest.fixture
def machine():
    def start(driver, error=None):
        def init():
            if error:
                raise RuntimeError(error)

        patch.setattr(cuda, "ask_driver", lambda _: [driver])
        patch.setattr(torch.cuda, "init", init)
        cuda.require_cuda()

    with simulated_gpus([("NVIDIA H100", 9), ("Tesla V100", 7)]) as patch:
        patch.setattr(torch.backends.cuda, "is_built", lambda: True)
        patch.setattr(torch.version, "cuda", "13.2")
        patch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90", "compute_120"])
        yield start


@pytest.mark.parametrize(
    ("driver", "error", "kind", "message"),
    [
        (
            "535.104",
            "The NVIDIA driver on your system is too old",
            InputError,
            "535.104 is too old.*driver 580 or later",
        ),
        ("535.104", "Error 803: unsupported display driver", InputError, "535.104 is too old"),
        ("", "Found no NVIDIA driver on your system", InputError, "finds no NVIDIA driver"),
        ("580.65", "Error 802: system not yet initialized", InfrastructureError, "start nvidia-fabricmanager"),
        ("580.65", "CUDA unknown error", InfrastructureError, "does not start: CUDA unknown error"),
        ("535.104", None, InputError, r"no kernels for the Tesla V100 \(compute capability 7.0\).*cu126"),
    ],
)
def test_a_cuda_that_cannot_work_names_its_fix(machine, driver, error, kind, message):
    with pytest.raises(kind, match=message):
        machine(driver, error)


def plan_on_gpus():
    layout = layout_of("nightly", gpus=3)
    return ClusterPlan(ClusterSettings(provider="aws"), layout, None), [group.labels for group in layout.groups]


def test_problems_are_listed_with_their_nodes_and_retried_unless_one_is_the_users():
    def node(name, problem, kind="infrastructure"):
        return {"name": name, "problem": problem, "kind": kind}

    plan, _ = plan_on_gpus()
    with pytest.raises(InfrastructureError, match=r"stuck \(on b, c\)"):
        raise_problems([node("b", "stuck"), node("c", "stuck")], plan)
    with pytest.raises(InputError, match=r"stuck \(on b\); too old \(on c\)"):
        raise_problems([node("b", "stuck"), node("c", "too old", "input")], plan)


def test_a_node_whose_probe_failed_is_named_and_not_passed_over():
    plan, labels = plan_on_gpus()
    with pytest.raises(InfrastructureError, match=r"the node a \(10.0.0.1\) did not say what it has: No module"):
        check_nodes([{"name": "a (10.0.0.1)", "labels": labels[0], "is_head": False, "error": "No module"}], plan, [])


def test_a_containers_default_shared_memory_is_refused_beside_real_gpus():
    plan, labels = plan_on_gpus()
    machine = {"python": "3.11.0", "gpu": "A100", "packages": {}, "shm_gib": 1 / 16}
    nodes = [{"labels": one, "is_head": not one, "machine": machine} for one in [{}, *labels]]
    with pytest.raises(InputError, match=r"/dev/shm has 64 MiB.*--shm-size.*\(on data, trainers, validators\)"):
        check_nodes(nodes, plan, [])
    plan.layout.emulated = True
    assert check_nodes(nodes, plan, []) == machine


def failure_in_their_code(monkeypatch, message):
    monkeypatch.setattr("nighttrain.cluster.jobs.failures.this_node_name", lambda: "node-3")
    try:
        with blaming("theirs:Model"):
            try:
                raise RuntimeError(message)
            except RuntimeError as error:
                raise ValueError("my step failed") from error
    except Exception as error:
        return failure_here(error, H100)


@pytest.mark.parametrize(
    "message", [ECC, "CUDA error: uncorrectable NVLink error detected during the execution", "NVRM: Xid (PCI:0:3b): 79"]
)
def test_a_hardware_fault_is_infrastructure_and_names_its_node_and_gpu(monkeypatch, message):
    failure = failure_in_their_code(monkeypatch, message)
    assert (failure.kind, failure.node) == ("infrastructure", "node-3")
    assert failure.message.startswith("hardware fault of NVIDIA H100 80GB HBM3 (GPU-a) on node-3")
    assert message in failure.message


@pytest.mark.parametrize(
    "message", ["CUDA error: an illegal memory access", "CUDA error: device-side assert triggered"]
)
def test_an_error_that_code_can_cause_stays_with_the_code(monkeypatch, message):
    assert failure_in_their_code(monkeypatch, message).kind == "user code"


def test_the_broken_gpu_is_the_cause_whatever_it_did_to_the_other_ranks(monkeypatch):
    errors = {
        0: Failed(Failure(kind="check", message="the loss is nan")),
        1: SimpleNamespace(),
        2: Failed(failure_in_their_code(monkeypatch, ECC)),
    }
    assert _root_cause(errors, Exception()).message.startswith("rank 2: hardware fault")
