import pytest
import torch

from nighttrain.errors import CheckError
from nighttrain.train.step_log import STEPS_BETWEEN_READS, StepLog, warm_up_steps
from tests.support.simulated_gpu import simulated_gpus

GPU = torch.device("cuda", 1)


@pytest.fixture
def gpus():
    with simulated_gpus() as patch:
        torch.cuda.set_device(GPU)
        yield patch


def test_the_host_runs_ahead_of_the_gpu_and_a_step_takes_the_gpus_time(gpus):
    clock, log = [0.0], StepLog(GPU)
    gpus.setattr("time.perf_counter", lambda: clock[0])

    def step():
        torch.cuda.current_stream().enqueue(lambda: clock.__setitem__(0, clock[0] + 2))
        return torch.tensor(0.25, device=GPU) * 2

    for _ in range(STEPS_BETWEEN_READS - 1):
        log.take(step)
    assert (clock[0], log.steps) == (0, [])
    log.take(step)
    assert [(one.loss, one.seconds) for one in log.steps] == [(0.5, 2)] * STEPS_BETWEEN_READS


def test_a_loss_that_is_read_late_still_names_its_step(gpus):
    log = StepLog(GPU, steps_done=10)
    for loss in (1.0, float("nan"), float("nan")):
        log.take(lambda loss=loss: torch.tensor(loss, device=GPU))
    with pytest.raises(CheckError, match="the loss is nan at step 12"):
        log.mean_loss()


def test_each_mean_covers_the_steps_since_the_last():
    log, means = StepLog(torch.device("cpu")), []
    for losses in ([1.0, 2.0], [7.0]):
        for loss in losses:
            log.take(lambda loss=loss: torch.tensor(loss))
        means.append(log.mean_loss())
    assert means == [1.5, 7]


@pytest.mark.parametrize(("steps", "warm_up"), [(1, 0), (2, 1), (24, 3), (300, 30), (10_000, 50)])
def test_the_warm_up_leaves_steps_to_measure(steps, warm_up):
    assert warm_up_steps(steps) == warm_up
