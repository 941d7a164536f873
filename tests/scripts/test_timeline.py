"""The observer's arithmetic, on a clock that the test moves."""

import pytest

from nighttrain.cluster.scripts.observer.timeline import MOST_MARKS, Timeline


class Script:
    def __init__(self):
        self.timeline, self.now = Timeline(), 0.0

    def does(self, activity, seconds):
        self.now += seconds
        if activity:
            self.timeline.add(activity, self.now - seconds, self.now)

    def steps(self, count, seconds=0.03, load_s=None, optimizers=(1,)):
        for _ in range(count):
            if load_s:
                self.does("fetch", load_s)
            self.now += seconds
            for optimizer in optimizers:
                self.timeline.step(optimizer, self.now)

    def timings(self):
        self.timeline.end(self.now)
        return self.timeline.timings()


def test_the_warm_up_is_left_out_however_long_the_run():
    for steps in (30, 50 * MOST_MARKS):
        script = Script()
        script.steps(steps // 12, seconds=5, load_s=9)
        script.steps(steps - steps // 12, load_s=0.01)
        timings = script.timings()
        assert (timings["period_s"], timings["fetching_s"]) == pytest.approx((0.04, 0.01))
        assert len(script.timeline._marks) < MOST_MARKS


@pytest.mark.parametrize("load_s", [None, 0.01])
def test_a_checkpoint_is_all_of_its_gap_but_not_the_next_step_or_a_final_evaluation(load_s):
    script = Script()
    script.does("save", 7)  # a cache, before any step
    for _ in range(4):
        script.steps(10, load_s=load_s)
        for activity, seconds in [(None, 0.2), ("save", 0.1), ("save", 0.1), (None, 0.6)]:
            script.does(activity, seconds)
    script.does(None, 60)
    timings = script.timings()
    assert (timings["checkpoints"], timings["checkpoint_blocked_s"]) == (4, pytest.approx(4))


def test_validation_before_a_checkpoint_is_not_part_of_it():
    script = Script()
    script.steps(10, load_s=0.01)
    for _ in range(20):
        script.does("fetch", 0.01)
        script.does(None, 0.5)
    script.does("fetch", 0)
    script.does("report a checkpoint", 1)
    assert script.timings()["checkpoint_blocked_s"] == pytest.approx(1)


def test_two_optimizers_make_one_step_and_a_new_one_takes_over():
    script = Script()
    script.steps(10, optimizers=(1, 2))
    assert script.timeline.steps == 10
    script.steps(10, optimizers=(3,))
    assert script.timeline.steps == 19


def test_one_step_has_no_rate():
    script = Script()
    script.steps(1)
    assert script.timings() is None
