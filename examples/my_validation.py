from collections.abc import Callable, Iterable

import torch


@torch.no_grad()
def balanced_accuracy(
    checkpoint: object,
    *,
    load_model: Callable[[], torch.nn.Module],
    batches: Callable[[], Iterable[tuple[torch.Tensor, torch.Tensor]]],
    **context: object,
) -> dict[str, float]:
    """Counts each class alike, however many images it has."""
    model = load_model()
    pairs = [(model(images).argmax(dim=1), labels) for images, labels in batches()]
    guesses, labels = map(torch.cat, zip(*pairs, strict=True))
    recalls = [(guesses[labels == label] == label).float().mean().item() for label in labels.unique()]
    return {"accuracy": sum(recalls) / len(recalls), "worst_recall": min(recalls)}
