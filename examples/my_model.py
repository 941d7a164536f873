from torch import nn


def build(num_classes: int) -> nn.Module:
    """Takes normalised images of N × 3 × H × W, and returns logits."""
    return nn.Sequential(
        nn.Conv2d(3, 16, 5, stride=2),
        nn.GroupNorm(4, 16),
        nn.GELU(),
        nn.Conv2d(16, 32, 3, stride=2),
        nn.GELU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, num_classes),
    )
