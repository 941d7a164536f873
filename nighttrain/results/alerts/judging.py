from collections.abc import Callable

from nighttrain.record import RunRecord, StageResult
from nighttrain.results.settings import AlertSettings
from nighttrain.storage import Location
from nighttrain.verdict import Verdict


def judge(
    record: RunRecord, storage: Location, settings: AlertSettings, rerun: Callable[[str], StageResult | None]
) -> Verdict:
    return Verdict(summary="Too little history")
