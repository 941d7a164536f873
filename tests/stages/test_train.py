import itertools
import time

import pytest
import torch

from nighttrain.storage import Location
from nighttrain.train.checkpoints.store import StoredCheckpoint
from nighttrain.train.models import small_model
from tests.support.data import write_folders
from tests.support.fault_proxy import INTERNAL_ERROR, RESET, SLOW_DOWN, is_part

pytestmark = pytest.mark.slow

# 100 rows over three trainers make 5 steps an epoch.
THEIRS = {"train.model": "theirs:Model", "train.batch_size": 8, "train.epochs": 3, "validation.fn": "theirs:score"}


def on_s3(place, proxy):
    return {"storage.uri": place.uri, "storage.endpoint": proxy.url}


def test_training_ends_with_the_same_weights_whatever_is_killed(cluster, project, tmp_path):
    storage = tmp_path / "storage"
    undisturbed = cluster.new_run(THEIRS | {"validation.fn": "inline"}, project).train()
    assert undisturbed.status == "completed", undisturbed.failure

    run = cluster.new_run(THEIRS | {"storage.uri": str(storage), "checkpoint.every_steps": 1}, project)
    (project / "triggers/trainer-at-4").write_text(f"{storage}\n3")  # in the middle of an epoch
    (project / "triggers/node-at-12").write_text(f"{storage}\n11")
    for _ in range(2):
        killed = run.train()
        assert killed.failure.kind == "infrastructure", killed.failure
    assert not list((project / "triggers").iterdir())
    [damaged] = storage.rglob("step-0000011/state.pt")  # which leaves step 10: an epoch's boundary
    damaged.write_bytes(damaged.read_bytes()[:-1])

    resumed = run.train()
    assert (resumed.status, resumed.details["resumed_at_step"]) == ("completed", 10), resumed
    assert resumed.details["weights_sha256"] == undisturbed.details["weights_sha256"]

    validated = run.validate(resumed)
    assert validated.status == "completed", validated
    checkpoints = validated.details["checkpoints"]
    assert [(one["step"], one["metrics"]["rows"]) for one in checkpoints] == [(step, 37) for step in range(1, 16)]
    assert {tuple(one["validation"]["nodes"]) for one in checkpoints} == {("validators",)}
    assert len({one["metrics"]["process"] for one in checkpoints}) == 15  # none inherits another's CUDA memory
    ranked = sorted(checkpoints, key=lambda one: (one["metrics"]["accuracy"], one["step"]))
    assert {one["step"] for one in checkpoints if one["state"] == "kept"} == {15, *(one["step"] for one in ranked[-2:])}


def test_validations_that_go_wrong_fail_validate_and_spare_training(cluster, project):
    settings = {"validation.fn": "theirs:misbehave", "validation.timeout_s": 45, "checkpoint.every_steps": 2}
    run = cluster.new_run(THEIRS | settings | {"checkpoint.mode": "custom"}, project)
    trained = run.train()
    validated = run.validate(trained)

    assert (trained.status, validated.status, validated.failure.kind) == ("completed", "failed", "user code")
    assert "step 2: theirs:misbehave raised ValueError: my metric is broken (theirs.py" in validated.failure.message
    failures = {one["step"]: one["validation"]["failure"] for one in validated.details["checkpoints"]}
    causes = {4: "returned nan for accuracy", 6: "left no metric", 8: "died", 12: "within 45 s", 14: "step 12 hung"}
    assert all(cause in failures[step]["message"] for step, cause in causes.items()), failures
    assert {failures[step]["kind"] for step in (2, 4, 6, 8, 12)} == {"user code"}
    assert (failures[10], validated.details["best"]["step"]) == (None, 10)
    assert {one["state"] for one in validated.details["checkpoints"]} == {"kept"}
    states = [progress.checkpoint for progress in run.progress if progress.step == 10]
    assert states[:3] == ["uploading", "awaiting validation", "validated"]


def test_their_validation_fails_when_most_of_its_rows_are_unreadable(cluster, project, tmp_path):
    photos = write_folders(Location(uri=str(tmp_path / "damaged")), train=24, val=6)
    for file in sorted((tmp_path / "damaged/val").rglob("*.jpg"))[1:]:
        file.write_bytes(b"not a picture")
    run = cluster.new_run(THEIRS | {"data.path": photos.uri, "train.epochs": 1}, project)
    assert "5 of 6 rows were skipped" in run.validate(run.train()).failure.message


def test_an_error_in_their_model_is_theirs(cluster, project):
    (project / "triggers/raise-at-2").touch()
    failure = cluster.new_run(THEIRS, project).train().failure
    assert failure.kind == "user code"
    assert failure.message.startswith("rank 1: theirs:Model raised ValueError: my model is broken (theirs.py, line")


def test_a_gpus_fault_in_their_model_is_not(cluster, project):
    (project / "triggers/ecc-at-2").touch()
    failure = cluster.new_run(THEIRS, project).train().failure
    assert (failure.kind, failure.rank) == ("infrastructure", 1)
    assert failure.message.startswith(f"rank 1: hardware fault of a GPU on {failure.node}: ")


@pytest.mark.parametrize("mode", ["async", "sync"])
def test_a_last_step_that_overflows_fails_training_and_leaves_no_checkpoint(cluster, project, tmp_path, mode):
    (project / "overflowing.py").write_text(
        "from theirs import Model\n"
        "def build(classes):\n"
        "    model = Model(classes)\n"
        "    model.last.weight.register_hook(lambda gradient: gradient / 0)\n"
        "    return model\n"
    )
    one_step = {"train.model": "overflowing:build", "train.epochs": 1, "train.batch_size": 64}
    settings = {"storage.uri": str(tmp_path / "storage"), "checkpoint.mode": mode}
    failure = cluster.new_run(one_step | settings, project).train().failure
    assert (failure.kind, "last.weight holds NaN or infinity after step 1" in failure.message) == ("check", True)
    assert not list(tmp_path.rglob("manifest.json"))


def test_training_starts_from_weights_and_afresh_when_the_models_code_has_changed(cluster, project, tmp_path):
    source = "from nighttrain.train.models import small_model\ndef build(classes):\n    return small_model(classes)"
    (project / "mine.py").write_text(source)
    torch.save({"model": small_model(1000).state_dict()}, tmp_path / "start.pt")
    settings = {"train.model": "mine:build", "train.epochs": 1, "train.weights": str(tmp_path / "start.pt")}
    run = cluster.new_run(settings, project)
    first = run.train()
    assert any("8.weight, 8.bias start fresh" in note for note in first.notes), first

    (project / "mine.py").write_text(source + ".append(__import__('torch').nn.Tanh())")
    run.plan = cluster.new_run(settings, project).plan
    second = run.train()
    assert (second.status, second.details["resumed_at_step"]) == ("completed", 0), second
    assert any("a change in your code" in note for note in second.notes)
    assert run.validate(second).details["best"]["uri"].split("/")[-2] == second.details["job_id"]


def test_each_mode_stores_its_own_step_and_a_slow_bucket_holds_training_back(cluster, project, place, proxy):
    proxy.fault = lambda request: time.sleep(0.5 * is_part(request))
    ways = [{"mode": "async"}, {"mode": "sync"}, {"mode": "custom"}, {"mode": "custom", "fn": "theirs:write"}]
    root = proxy.before(place) if place.is_s3 else place
    result = cluster.new_run(THEIRS, project).stage(
        "probe", "tests.stages.probes:save_each_way", root=root, ways=ways, saves=5
    )
    assert result.details.get("held") == {str(step): [step] for step in range(1, 21)}, result.failure
    assert result.details["most_in_flight"] == 2 if place.is_s3 else result.details["most_in_flight"] <= 2


def test_training_outlives_a_troubled_bucket_and_names_a_part_that_always_fails(cluster, bucket, proxy, s3_client):
    parts, outage, broken = itertools.count(), [], ["step-0000020"]

    def fault(request):
        if is_part(request) and "step-0000015" in request.path and not outage:
            outage.append(time.monotonic() + 5)
        if outage and time.monotonic() < outage[0]:
            return RESET
        if is_part(request) and any(step in request.path for step in broken):
            return INTERNAL_ERROR
        return {0: SLOW_DOWN, 1: SLOW_DOWN, 3: RESET}.get(next(parts)) if is_part(request) else None

    proxy.fault = fault
    run = cluster.new_run(
        on_s3(bucket, proxy)
        | {"train.batch_size": 8, "train.epochs": 4, "validation.fn": "inline", "checkpoint.keep_best": 9}
    )
    failed = run.train()
    assert failed.failure.kind == "infrastructure", failed
    assert "step-0000020/state.pt" in failed.failure.message
    assert "InternalError" in failed.failure.message
    assert "Uploads" not in s3_client.list_multipart_uploads(Bucket=bucket.bucket)

    [job] = Location(uri=f"{run.folder}/checkpoints", endpoint=bucket.endpoint).children()
    kept = [StoredCheckpoint.at(folder) for folder in job.children() if folder.name.startswith("step")]
    assert [one.load()["position"]["step"] for one in kept if one] == [5, 10, 15]
