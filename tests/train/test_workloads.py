"""The language model, and what users may get wrong, without a cluster."""

from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from nighttrain.cluster.gpu_types import peak_flops
from nighttrain.errors import InputError, UserCodeError
from nighttrain.train.architectures import SIZES
from nighttrain.train.blocks import place, repeated_blocks, untied
from nighttrain.train.workloads.llama import Llama
from tests.train.test_learner import batch, learner

CPU = torch.device("cpu")


@pytest.mark.parametrize("name", SIZES)
def test_each_size_has_the_parameters_and_the_arithmetic_that_are_counted(name):
    size = replace(SIZES[name], vocab_size=128_256 if name == "8b" else 257)
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model = Llama(size)
        model(torch.zeros(1, 2048, dtype=torch.int64)).sum().backward()
    assert sum(parameter.numel() for parameter in model.parameters()) == size.parameters
    assert counter.get_total_flops() == pytest.approx(2048 * size.flops_per_token(2048), rel=0.002)
    assert name != "8b" or size.parameters == 8_030_261_248  # Llama 3's


def test_a_token_is_predicted_from_earlier_ones_alone():
    model, tokens = Llama(replace(SIZES["small"], vocab_size=9)), torch.arange(8)[None]
    changed = (model(tokens) != model(tokens.where(tokens != 5, 0))).any(dim=2)
    assert changed.tolist() == [[False] * 5 + [True] * 3]


def test_a_peak_is_known_only_if_every_gpus_is():
    assert peak_flops(["NVIDIA H100 80GB HBM3", "NVIDIA H100 PCIe"], "bf16") == (989 + 756) * 1e12
    assert peak_flops(["NVIDIA A10G"], "fp32") == 35e12
    for names in ([], ["NVIDIA L40S", "NVIDIA RTX 4090"], ["NVIDIA A100-SXM4-40GB MIG 1g.5gb"], ["Tesla T4"]):
        assert peak_flops(names, "bf16") is None


def test_a_model_from_the_meta_device_keeps_its_ties_and_gets_all_its_values():
    with torch.device("meta"):
        model = nn.Sequential(*(nn.Sequential(nn.Linear(2, 2)) for _ in range(3)))
        bare = nn.ParameterList([torch.zeros(2)])
    model[1][0].weight = model[0][0].weight
    assert untied(repeated_blocks(model), model) == [model[2]]
    place(model, CPU, set())
    assert (model[1][0].weight is model[0][0].weight, model(torch.ones(2)).isfinite().all()) == (True, True)
    with pytest.raises(UserCodeError, match=r"ParameterList .* needs a method reset_parameters"):
        place(bare, CPU, set())


def test_recomputing_changes_neither_weights_nor_running_statistics(one_rank):
    states = []
    for recomputes in (False, True):
        trained = learner("small", activation_checkpointing=recomputes, accumulation_steps=2)
        trained.step(*batch())
        states.append(trained.model.state_dict())
    torch.testing.assert_close(*states, rtol=0, atol=0)


def plateau(model, steps):
    return (optimizer := torch.optim.SGD(model.parameters())), torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)


def unstorable(model, steps):
    return torch.optim.SGD([{"params": model.parameters(), "why": replace}])


def per_row(logits, targets):
    return logits.sum(dim=1)


@pytest.mark.parametrize(
    ("setting", "function", "cause"),
    [
        ("optimizer", "plateau", "does not wait for validation"),
        ("optimizer", "unstorable", "could not restore it"),
        ("optimizer", "per_row", "per_row raised AttributeError"),
        ("loss", "per_row", r"mean loss.*shape \[2\]"),
    ],
)
def test_their_functions_faults_are_named_before_the_first_step(one_rank, setting, function, cause):
    with pytest.raises(UserCodeError, match=cause):
        learner(**{setting: f"{__name__}:{function}"})


def test_train_lm_needs_no_settings_and_the_nightly_can_train_it_beside_ingest(plan):
    alone, nightly = plan({}, "train/lm"), plan({"train.workload": "lm"}, "nightly")
    assert (alone.catalog, alone.corpus.generated, alone.settings.train.strategy) == (None, True, "fsdp2")
    assert (list(nightly.catalog.splits), nightly.corpus) == (["train", "val"], alone.corpus)


@pytest.mark.parametrize(
    ("name", "overrides", "cause"),
    [
        ("train/lm", {"checkpoint.mode": "custom", "checkpoint.fn": "mine:write"}, "no rank has the whole state"),
        ("train/lm", {"train.model": "resnet50"}, "the sizes of lm are small, 125m"),
        ("train/lm", {"train.transform": "mine:flip"}, "train.transform would have no effect"),
        ("train/lm", {"checkpoint.best_by": "accuracy"}, "only perplexity and loss"),
        ("train/lm", {"train.model": "8b", "checkpoint.in_flight": 16}, "and this machine has"),
        (
            "train/async",
            {"train.optimizer": "mine:sgd", "train.learning_rate": 1},
            "learning_rate would have no effect",
        ),
        ("train/async", {"data.path": "text"}, "looks like text"),
        ("train/async", {"train.model": "mine:sharded"}, "mine:sharded shards its model itself"),
        ("train/async", {"train.workload": "mine:Half"}, "mine:Half has no method dataset or evaluate"),
        ("nightly", {"train.workload": "lm", "ingest.step": "model"}, "trains on images"),
    ],
)
def test_what_cannot_work_is_refused(plan, tmp_path, name, overrides, cause):
    (tmp_path / "text").mkdir()
    (tmp_path / "text/book.txt").write_text("Once upon a time.")
    (tmp_path / "mine.py").write_text(
        "class Half:\n"
        "    model = loss = print\n"
        "def sharded(classes):\n"
        "    from torch import nn\n"
        "    from torch.distributed.fsdp import fully_shard\n"
        "    return fully_shard(nn.Linear(3, classes))\n"
    )
    with pytest.raises(InputError, match=cause):
        plan(overrides, name)
