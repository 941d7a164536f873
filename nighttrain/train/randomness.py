"""The state of every generator that a model may draw from, in a form that `weights_only=True` loads."""

import random
from typing import Any

import numpy as np
import torch
import torch.distributed as dist


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


def gather_random_states(device: torch.device) -> list[dict[str, Any]]:
    """Every rank calls this together, and gets all ranks' states. One collective, since training waits for it."""
    _, python_words, python_gauss = random.getstate()
    _, numpy_words, *numpy_rest = np.random.get_state()
    parts = {
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.empty(0, dtype=torch.uint8),
        "python": torch.tensor([*python_words, np.nan if python_gauss is None else python_gauss], dtype=torch.float64),
        "numpy": torch.from_numpy(np.concatenate([numpy_words, numpy_rest], dtype=np.float64)),
    }
    own = torch.cat([part.double() for part in parts.values()]).to(device)  # every word fits a double exactly
    ranks = [torch.empty_like(own) for _ in range(dist.get_world_size())]
    dist.all_gather(ranks, own)
    sizes = [len(part) for part in parts.values()]
    return [
        {name: piece.to(part.dtype, copy=True) for (name, part), piece in zip(parts.items(), pieces, strict=True)}
        for pieces in (rank.cpu().split(sizes) for rank in ranks)
    ]


def restore_random_state(state: dict[str, torch.Tensor], device: torch.device) -> None:
    torch.set_rng_state(state["torch"])
    if device.type == "cuda" and len(state["cuda"]):
        torch.cuda.set_rng_state(state["cuda"], device)
    *words, gauss = state["python"].tolist()
    random.setstate((3, tuple(map(int, words)), None if np.isnan(gauss) else gauss))
    *words, position, has_gauss, gauss = state["numpy"].tolist()
    np.random.set_state(("MT19937", np.array(words, np.uint32), int(position), int(has_gauss), gauss))
