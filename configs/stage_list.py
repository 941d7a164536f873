"""Which stages a deployment has, and in what order."""

from nighttrain.common.text import did_you_mean
from nighttrain.configs.model import RunSettings
from nighttrain.configs.preset import NIGHTLY, Preset, presets
from nighttrain.errors import InputError
from nighttrain.stages import STAGES, Stage
from nighttrain.stages.benchmark import own_benchmark
from nighttrain.stages.job import own_job


def own_stages(settings: RunSettings) -> dict[str, Stage]:
    stages = {name: own_benchmark(name, function) for name, function in settings.code.benchmarks.items()}
    for name, job in settings.jobs.items():
        stages[name] = own_job(name, job, settings.cluster.is_rehearsal, settings.deadlines.stall_s)
    return stages


def is_chosen_by_user(preset: Preset, settings: RunSettings) -> bool:
    """A flow of the user's has the stages that it calls, whatever its name."""
    return settings.stages is not None and preset is presets()[NIGHTLY]


def all_stages(preset: Preset, settings: RunSettings) -> dict[str, Stage]:
    """By name, in the order in which they run."""
    own = own_stages(settings)
    is_one_of_ours = preset is presets().get(preset.name) and preset.name != NIGHTLY
    known = STAGES if is_one_of_ours else STAGES | own
    if is_chosen_by_user(preset, settings):
        return _chosen(settings.stages or [], {name: stage for name, stage in known.items() if name == stage.name})
    if unknown := [name for name in preset.stages if name not in known]:
        raise InputError(f"There is no stage {unknown[0]}. One of your own belongs in jobs, or in code.benchmarks.")
    stages = {name: known[preset.variants.get(name, name)] for name in preset.stages}
    return stages | own if preset.name == NIGHTLY else stages


def _chosen(names: list[str], known: dict[str, Stage]) -> dict[str, Stage]:
    chosen: dict[str, Stage] = {}
    for name in names:
        if name not in known:
            raise InputError(
                f"stages: there is no stage {name:.60}.{did_you_mean(name, known)} The stages are {', '.join(known)}."
            )
        if name in chosen:
            raise InputError(f"stages: {name} is listed twice, and a stage runs once in a run.")
        if missing := [need for need in known[name].needs if need not in chosen]:
            raise InputError(f"stages: {name} needs the result of {missing[0]}. List {missing[0]} before it.")
        chosen[name] = known[name]
        chosen |= {follower: known[follower] for follower in known[name].followed_by if follower not in names}
    return chosen
