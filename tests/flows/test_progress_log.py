import logging
import threading

from nighttrain.tasks import progress_log
from tests.support.commands import wait_until


def test_a_step_is_heard_of_while_it_blocks_and_says_how_old_its_news_is(monkeypatch, caplog):
    def logged(text):
        return wait_until(lambda: [line for line in caplog.messages if text in line], text, pause_s=0.01)[-1]

    monkeypatch.setattr(progress_log, "EVERY_S", 0.01)
    monkeypatch.setattr(progress_log, "get_run_logger", lambda: logging.getLogger("run"))
    monkeypatch.setenv("HF_TOKEN", "a-token-of-theirs")
    caplog.set_level(logging.INFO, "run")
    log, others = progress_log.ProgressLog(), set(threading.enumerate())
    with log.during("train"):
        assert logged("still running").startswith("train, after ")
        log.note("train", 0.25, "step 5\na-token-of-theirs")
        assert "step 5\\n*** (25%)" in logged("step 5")
        monkeypatch.setattr(progress_log, "STALE_S", 0)
        assert logged("(25%) (last reported ").endswith(" ago)")
        [thread] = [one for one in set(threading.enumerate()) - others if one.name == "progress log"]
    wait_until(lambda: not thread.is_alive(), "the logging to end")
