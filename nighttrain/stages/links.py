"""What the stages that measure links between ranks have in common."""

from nighttrain.stages.stage import StageSettings


def transports(settings: StageSettings) -> dict[str, str | None]:
    return {f"p2p.transports[{place}]": name for place, name in enumerate(settings.p2p.transports or [])}
