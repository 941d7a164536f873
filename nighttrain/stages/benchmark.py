from nighttrain.stages.stage import Stage


def own_benchmark(name: str, function: str) -> Stage:
    return Stage(
        name=name,
        description="A benchmark from `code.benchmarks`.",
        function="nighttrain.cluster.jobs.own_benchmark:run",
        arguments=lambda settings: {"name": name, "function": function},
        user_code=lambda settings: {f"code.benchmarks.{name}": function},
    )
