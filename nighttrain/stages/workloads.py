"""What the stages that train or score a workload have in common."""

from typing import Literal

from nighttrain.stages.stage import StageSettings


def kind_of_data(settings: StageSettings) -> Literal["images", "text", "its own"]:
    workload = settings.train.workload
    return "images" if workload == "image" else "text" if workload == "lm" else "its own"


def needs_hub(settings: StageSettings) -> bool:
    weights = settings.train.weights or ""
    return weights.startswith("hf://") or weights.endswith(".safetensors")


def extras(settings: StageSettings) -> list[str]:
    return [*(["hub"] if needs_hub(settings) else []), *(["text"] if settings.data.tokenizer else [])]
