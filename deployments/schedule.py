"""Asks Prefect whether it takes the schedule in the settings."""

import os

from pydantic import ValidationError

from nighttrain.configs.model import ScheduleSettings
from nighttrain.deployments.server import NO_TELEMETRY
from nighttrain.errors import InputError


def check_schedule(settings: ScheduleSettings) -> None:
    """For a process that has chosen its server, and so may import Prefect."""
    from prefect.client.schemas.schedules import CronSchedule

    try:
        if settings.cron is not None:
            CronSchedule(cron=settings.cron, timezone=settings.timezone)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            f"schedule.{problem['loc'][0]} is {problem['input']!r}, which Prefect does not take. "
            "Give a cron expression such as 0 4 * * *, and a time zone such as Europe/Paris."
        ) from None


def check_schedule_offline(settings: ScheduleSettings) -> None:
    """For a process that uses no server: Prefect reads no profile, and reports to nobody."""
    if settings != ScheduleSettings():  # importing Prefect takes seconds
        os.environ.pop("PREFECT_PROFILE", None)
        os.environ.update(NO_TELEMETRY, PREFECT_PROFILES_PATH=os.devnull)
        check_schedule(settings)
