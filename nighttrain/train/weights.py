"""Loads `train.weights` into a model."""

import re
from collections import Counter
from collections.abc import Collection

import torch
from torch import nn

from nighttrain.errors import InputError
from nighttrain.storage import Location
from nighttrain.train.models import non_finite
from nighttrain.train.weights_file import Tensors, read_tensors

USUAL_PREFIX = re.compile(r"((model|state_dict|model_state_dict|module|net|_orig_mod)\.)*")
# torchvision's published DenseNet and ViT files have names that it changes as it loads them.
OLD_NAMES = {r"(denselayer\d+\.(?:norm|conv))\.([12])": r"\1\2", r"mlp\.linear_1": "mlp.0", r"mlp\.linear_2": "mlp.3"}
OUTPUT, EMBEDDING = "lm_head.weight", "model.embed_tokens.weight"
AUXILIARY_HEADS = ("aux1.", "aux2.", "AuxLogits.")  # GoogLeNet's and Inception's, which the loss leaves out


def load_weights(model: nn.Module, weights: Location, classes: int | None = None) -> str:
    """Returns a sentence on what was loaded. Only the last layer may be missing, or of another shape."""
    state = model.state_dict()
    own = {name: value for name, value in state.items() if isinstance(value, torch.Tensor)}
    given = _renamed(read_tensors(weights), own, weights)
    remarks = []
    if OUTPUT in own and OUTPUT not in given and EMBEDDING in given:  # as a model with tied weights is saved
        given[OUTPUT] = given[EMBEDDING]
        remarks.append(f"; {OUTPUT} is a copy of the embedding")
    fitting = {name: given[name] for name in own if name in given and given[name].shape == own[name].shape}
    fresh = [name for name in own if name not in fitting and not name.endswith("num_batches_tracked")]
    heads = _heads(model, given, classes)
    inner = [name for name in fresh if not name.startswith((*heads, *AUXILIARY_HEADS))]
    if wrong := inner if fitting else fresh:
        name = wrong[0]
        found = (
            list(given[name].shape) if name in given else f"missing (the file's first tensor is {next(iter(given))})"
        )
        raise InputError(
            f"{weights} is not for this model: {len(wrong)} of {len(own)} tensors do not fit, and only the last layer "
            f"may differ. {name} is {list(own[name].shape)} in the model, but in the file it is {found}."
        )
    # A deeper model of the same family has all of our layers, and more among them. A head of its own does no harm.
    unused, parts = [name for name in given if name not in own], {name.partition(".")[0] for name in own}
    for name in unused:
        if name.partition(".")[0] in parts and name.endswith(".weight") and not name.startswith(heads):
            raise InputError(f"{weights} is for a larger model: this one has no {name}.")
    if overflowed := set(non_finite(fitting)) - set(non_finite(own)):
        raise InputError(f"{weights} has NaN or infinity in {min(overflowed)}.")
    state.update(fitting)  # keeps the modules' versions, without which MNASNet loads nothing
    model.load_state_dict(state)
    remarks += [f"; {', '.join(fresh)} start fresh"] if fresh else []
    remarks += [f"; {len(unused)} of its tensors, such as {unused[0]}, are not used"] if unused else []
    return f"Started from {weights}{''.join(remarks)}."


def _renamed(given: Tensors, own: Collection[str], weights: Location) -> Tensors:
    """The file's tensors under the model's names. Either may have a prefix that the other lacks."""
    for old, new in OLD_NAMES.items():
        if not any(re.search(old, name) for name in own):
            given = {re.sub(old, new, name): tensor for name, tensor in given.items()}
    for ours in ["", *dict.fromkeys(name.partition(".")[0] + "." for name in own)]:
        matches = Counter(
            name[: dot.end()] for name in given for dot in re.finditer(r"^|\.", name) if ours + name[dot.end() :] in own
        )
        likely = sorted(prefix for prefix, count in matches.items() if count > len(own) / 4)
        likely = [prefix for prefix in likely if USUAL_PREFIX.fullmatch(prefix)] or likely
        if len(likely) > 1:
            places = " and ".join(prefix.removesuffix(".") or "the top" for prefix in likely[:4])
            raise InputError(
                f"{weights} holds several sets of weights, under {places}. "
                "Save the one that you want in a file of its own."
            )
        if likely:
            return {ours + name.removeprefix(likely[0]): given[name] for name in given if name.startswith(likely[0])}
    return given


def _heads(model: nn.Module, given: Tensors, classes: int | None) -> tuple[str, ...]:
    """The prefixes of the last layer, and of any layer that has the file's number of classes as that one does."""
    matrices = {name: tensor.shape for name, tensor in model.named_parameters() if tensor.ndim > 1}
    if not matrices:
        return ()
    last = [name for name, shape in matrices.items() if shape[0] == classes] or list(matrices)
    heads = last[-1:]
    if heads[0] in given and given[heads[0]].ndim:
        ours, theirs = matrices[heads[0]][0], len(given[heads[0]])
        heads += [
            name
            for name, shape in matrices.items()
            if name in given and ours != theirs and shape[0] == ours and given[name].shape == (theirs, *shape[1:])
        ]
    return tuple(name[: name.rfind(".") + 1] or name for name in heads)
