"""A model on its ranks, with its optimizer and schedule: everything that a step changes."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from nighttrain.common.user_code import blaming
from nighttrain.errors import CheckError, InputError
from nighttrain.train import ddp
from nighttrain.train.blocks import place, recompute_in_backward, untied
from nighttrain.train.checkpoints.shards import Key, is_sharded
from nighttrain.train.models import non_finite, refuse_self_sharded
from nighttrain.train.optimizers import build_optimizer, plain
from nighttrain.train.randomness import gather_random_states, restore_random_state, seed_everything
from nighttrain.train.settings import Precision
from nighttrain.train.workloads.base import Workload

FIRST_WITH_BF16 = 8  # compute capability: the A100 and the A10G. Earlier GPUs only emulate it, slowly


class Learner:
    def __init__(
        self,
        workload: Workload,
        device: torch.device,
        total_steps: int,
        load_weights: Callable[[nn.Module], str] | None = None,
    ) -> None:
        """Every rank calls this together. Rank 0 calls `load_weights`, which says what it has loaded."""
        self._workload, self._recipe, self._device = workload, (recipe := workload.recipe), device
        self.precision = choose_precision(recipe.precision, device)
        seed_everything(recipe.seed)
        self.model = workload.model()
        refuse_self_sharded(self.model, recipe.builder)
        self.origin = ""
        if load_weights and dist.get_rank() == 0:
            place(self.model, torch.device("cpu"), set())
            self.origin = load_weights(self.model)
        with workload.blaming():
            self.parallel = self._parallelise(untied(workload.blocks(self.model), self.model))
        self._never_finite = set(non_finite(self.model.state_dict()))  # such as an attention mask
        self._forward: Any = self.parallel
        if recipe.compile and recipe.strategy == "ddp":
            self._forward = torch.compile(self.parallel)
        seed_everything(recipe.seed + 1 + dist.get_rank())  # each rank drops out other units
        self.optimizer, self.scheduler = build_optimizer(recipe, self.model, total_steps)

    def _parallelise(self, blocks: list[nn.Module]) -> nn.Module:
        recipe, model = self._recipe, self.model
        if recipe.activation_checkpointing and not blocks:
            raise InputError(f"train.activation_checkpointing is set, but {recipe.builder} has no repeated blocks.")
        for block in blocks if recipe.activation_checkpointing else []:
            recompute_in_backward(block)
        if recipe.strategy == "fsdp2":
            from nighttrain.train.fsdp import shard  # a second of imports

            for unit in (blocks or [model]) if recipe.compile else []:
                unit.compile()
            shard(model, blocks, self._device, in_bf16=self.precision == "bf16")
            self._workload.sample(self._device)  # the first may draw random numbers, which a resumed run would not
            return model
        done: set[nn.Module] = set()
        for unit in [*blocks, model]:  # in FSDP's order, so that both strategies start from the same weights
            place(unit, self._device, done)
        sample = self._workload.sample(self._device)
        return ddp.wrap(model, lambda module: self._loss(module, *sample))

    def step(self, inputs: torch.Tensor, targets: torch.Tensor, weight: float = 1) -> torch.Tensor:
        """Returns the rows' mean loss times `weight`, without waiting for the GPU.

        `weight` is this rank's share of the step's rows, times the number of ranks.
        """
        recipe = self._recipe
        # A checkpoint of more ranks keeps its global batch, by more passes.
        passes = math.ceil(recipe.trainers * recipe.accumulation_steps / dist.get_world_size())
        self.optimizer.zero_grad()
        losses = []
        parts = [*zip(inputs.tensor_split(passes), targets.tensor_split(passes), strict=True)]
        for number, part in enumerate(parts, 1):
            share = weight * len(part[1]) / max(1, len(targets))
            losses.append(self._accumulate(*(part if share else parts[0]), share, is_last=number == passes))
        if recipe.clip_grad_norm:
            nn.utils.clip_grad_norm_(self.model.parameters(), recipe.clip_grad_norm)
        with blaming(recipe.optimizer) if recipe.optimizer else nullcontext():
            self.optimizer.step()
            self.scheduler.step()
        return sum(losses[1:], losses[0])

    def _accumulate(self, inputs: torch.Tensor, targets: torch.Tensor, share: float, is_last: bool) -> torch.Tensor:
        """A pass with no rows of its own has no share, but the other ranks need it in their collectives."""
        if not len(targets):
            inputs, targets = self._workload.sample(self._device)
        elif len(targets) == 1 and (self._recipe.batch_size > 1 or self._recipe.workload == "image"):
            inputs, targets = torch.cat([inputs, inputs]), torch.cat([targets, targets])  # batch norm needs two rows

        def loss() -> torch.Tensor:
            return share * self._loss(self._forward, inputs, targets)

        with self._workload.blaming():
            try:
                if isinstance(self.parallel, nn.parallel.DistributedDataParallel):
                    return ddp.accumulate(self.parallel, loss, is_last)
                # FSDP reduces after every pass, or each rank would hold the gradients of the whole model.
                (value := loss()).backward()
                return value.detach()
            except torch.OutOfMemoryError as error:
                advice = f"{len(targets)} rows do not fit in the GPU's memory. Lower train.batch_size."
                raise CheckError(f"{advice} {error}") from error

    def _loss(self, module: nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self.precision == "bf16"):
            return self._workload.loss(module, inputs, targets)

    @property
    def learning_rates(self) -> dict[str, float]:
        """Those of the next step. The first parameter group's is `learning_rate`."""
        rates = [float(group["lr"]) for group in self.optimizer.param_groups]
        return {f"learning_rate_{group}".removesuffix("_0"): rate for group, rate in enumerate(rates)}

    def state(self) -> dict[str, Any]:
        """Every rank calls this together. Its tensors are the live ones: the next step changes them."""
        optimizer = self.optimizer.state_dict()
        optimizer["param_groups"] = plain(optimizer["param_groups"])
        if has_shards := self._recipe.strategy == "fsdp2":  # by name, as torch.distributed.checkpoint has it
            names = self._optimized_names()
            optimizer["state"] = {names[number]: state for number, state in optimizer["state"].items()}
            for group in optimizer["param_groups"]:
                group["params"] = [names[number] for number in group["params"]]
        return {
            "model": self.model.state_dict(keep_vars=has_shards),  # detaching a DTensor is slow
            "optimizer": optimizer,
            "scheduler": plain(self.scheduler.state_dict()),
            "random": gather_random_states(self._device),
        }

    def _optimized_names(self) -> list[str]:
        names = {parameter: name for name, parameter in self.model.named_parameters()}
        return [names[parameter] for group in self.optimizer.param_groups for parameter in group["params"]]

    def room_for(self) -> Callable[[Key, torch.Tensor], torch.Tensor | None]:
        """Where a sharded checkpoint's tensors are read to, so that this rank holds only its share of them."""
        weights = self.model.state_dict()

        def room(key: Key, stored: torch.Tensor) -> torch.Tensor | None:
            match key:
                case ("model", str(name)) if is_sharded(weights.get(name)):
                    return weights[name]  # type: ignore[no-any-return]
                case ("optimizer", "state", str(name), _) if stored.shape == weights[name].shape:
                    return torch.empty_like(weights[name], dtype=stored.dtype)
            return None

        return room

    def check_finite(self, state: dict[str, Any]) -> None:
        """The loss shows an overflow only in the step after it, and never one in running statistics."""
        if overflowed := [name for name in non_finite(state["model"]) if name not in self._never_finite]:
            step = state["position"]["step"]
            raise CheckError(f"{overflowed[0]} holds NaN or infinity after step {step}. Lower train.learning_rate.")

    def restore(self, state: dict[str, Any]) -> None:
        self.check_finite(state)
        with self._workload.blaming():
            load_state(self.model, state["model"])
            self.optimizer.load_state_dict({"state": {}} | state["optimizer"])
        self.scheduler.load_state_dict(state["scheduler"])
        states, rank = state["random"], dist.get_rank()
        if rank < len(states):
            restore_random_state(states[rank], self._device)


def load_state(model: nn.Module, weights: dict[str, Any]) -> None:
    """A sharded checkpoint lacks the modules' versions, without which MNASNet loads nothing."""
    state = model.state_dict()
    state.clear()
    state.update(weights)
    model.load_state_dict(state)


def choose_precision(stated: Precision, device: torch.device) -> Precision:
    if device.type != "cuda":
        return "fp32" if stated == "auto" else stated
    gpu = torch.cuda.get_device_properties(device)
    if gpu.major >= FIRST_WITH_BF16:
        return "bf16" if stated == "auto" else stated
    if stated == "bf16":
        raise InputError(f"train.precision is bf16, which the {gpu.name} does not have. Set it to auto or fp32.")
    return "fp32"
