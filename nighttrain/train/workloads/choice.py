"""The workload that a recipe names."""

from collections.abc import Callable

from nighttrain.train.checkpoints.manifest import Recipe
from nighttrain.train.workloads.base import Dataset, Workload
from nighttrain.train.workloads.image import ImageClassifier
from nighttrain.train.workloads.lm import LanguageModel
from nighttrain.train.workloads.users import UsersWorkload


def workload_of(recipe: Recipe, path: str | None = None, tokens: Callable[[str], Dataset] | None = None) -> Workload:
    """`path` is `data.path`, and `tokens` opens a split of the run's packed text. A model alone needs neither."""
    if recipe.workload == "image":
        return ImageClassifier(recipe)
    return LanguageModel(recipe, tokens) if recipe.workload == "lm" else UsersWorkload(recipe, path)
