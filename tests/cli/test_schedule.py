import pytest

from nighttrain.configs.model import ScheduleSettings
from nighttrain.deployments.schedule import check_schedule
from nighttrain.errors import InputError
from tests.support.commands import nighttrain


@pytest.mark.parametrize("cron", ["0 4 * * 5L", "0 4 LW * *"])
def test_a_cron_expression_that_prefect_does_not_take_is_refused(cron):
    with pytest.raises(InputError, match=r"schedule\.cron is .*Prefect does not take"):
        check_schedule(ScheduleSettings(cron=cron))


def test_a_time_zone_that_prefect_does_not_take_is_refused():
    with pytest.raises(InputError, match=r"schedule\.timezone is 'posix/Europe/Paris'"):
        check_schedule(ScheduleSettings.model_construct(timezone="posix/Europe/Paris"))


def test_check_asks_prefect_without_reading_the_users_profile(tmp_path):
    (tmp_path / "profiles.toml").write_text("not a profile")
    env = {"PREFECT_PROFILES_PATH": str(tmp_path / "profiles.toml"), "PREFECT_PROFILE": "theirs"}
    taken, refused = (
        nighttrain("check", "p2p/signal", "--set", f"schedule.cron={cron}", cwd=tmp_path, env=env)
        for cron in ("30 2 L * *", "0 4 * * 5L")
    )
    assert (taken.returncode, taken.stderr) == (0, "")
    assert refused.returncode == 2
    assert "Prefect does not take" in refused.stderr
