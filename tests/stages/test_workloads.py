"""Language models, shards, and what users bring to a training."""

import json
import math
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file
from torchvision import transforms

from nighttrain.storage import Location
from nighttrain.train.architectures import Architecture
from nighttrain.train.checkpoints.store import StoredCheckpoint
from nighttrain.train.models import small_model
from nighttrain.train.workloads.llama import Llama
from tests.support.commands import nighttrain
from tests.support.fault_proxy import is_part

pytestmark = pytest.mark.slow
HELD_OUT = "The quick brown fox jumps over dog 1000.\n"


@pytest.fixture
def project(project):
    shutil.copy(Path(__file__).parents[1] / "support/their_workload.py", project / "mine.py")
    return project


@pytest.fixture
def lm(tmp_path):
    (tmp_path / "text").mkdir()
    (tmp_path / "text/train.txt").write_text("".join(f"The quick brown fox jumps over dog {n}.\n" for n in range(95)))
    (tmp_path / "text/val.txt").write_text(HELD_OUT)
    # 115 rows over three trainers make 10 steps.
    rows = {"train.sequence_length": 32, "train.batch_size": 2, "train.accumulation_steps": 2}
    return {"train.workload": "lm", "data.text": str(tmp_path / "text"), "train.optimizer": "mine:triggering"} | rows


def exported(uri, file, *options):
    done = nighttrain("weights", uri, file, *options)
    assert done.returncode == 0, done.stderr
    with safe_open(file, "pt") as opened:
        about = {key: json.loads(value) for key, value in opened.metadata().items() if key != "format"}
    return load_file(file), about


def on_trainers(run, trainers):
    layout = run.plan.layout.model_copy(update={"trainers": trainers})
    run.plan = replace(run.plan, cluster=replace(run.plan.cluster, layout=layout))


def test_a_rank_killed_in_its_upload_costs_a_language_model_nothing(
    cluster, project, lm, bucket, proxy, s3_client, tmp_path
):
    undisturbed = cluster.new_run(lm | {"validation.fn": "inline", "checkpoint.mode": "sync"}, project).train()
    assert undisturbed.status == "completed", undisturbed.failure
    assert undisturbed.details["tokens"] == {"train": 115 * 32, "left_over": 16, "val": len(HELD_OUT) + 1}

    released, held = threading.Event(), tmp_path / "held/step-0000008/manifest.json"

    def hold_rank_one(request):
        if is_part(request) and "step-0000008/__1_1" in request.path and not released.is_set():
            held.parent.mkdir(parents=True, exist_ok=True)
            held.touch()  # which the trigger waits for
            released.wait(300)

    proxy.fault = hold_rank_one
    (project / "triggers/trainer-at-9").write_text(f"{tmp_path / 'held'}\n8")
    run = cluster.new_run(lm | {"storage.uri": bucket.uri, "storage.endpoint": proxy.url}, project)
    killed = run.train()
    released.set()
    assert killed.failure.kind == "infrastructure", killed.failure
    manifests = [file.uri.split("/")[-2] for file in bucket.files() if file.name == "manifest.json"]
    assert (manifests, s3_client.list_multipart_uploads(Bucket=bucket.bucket).get("Uploads")) == (
        ["step-0000004"],
        None,
    )

    resumed = run.train()
    assert (resumed.status, resumed.details["resumed_at_step"]) == ("completed", 4), resumed
    assert resumed.details["weights_sha256"] == undisturbed.details["weights_sha256"]
    for result, has_recovered in [(undisturbed, False), (resumed, True)]:
        *parts, wall_clock = (float(row[1]) for row in result.tables[0].rows)
        assert sum(parts) == pytest.approx(wall_clock, abs=0.3)
        assert (result.metric("train.lost_s", to="recovery").value > 0) == has_recovered
    assert resumed.metric("train.tokens_per_s").value == pytest.approx(32 * resumed.metric("train.rows_per_s").value)

    validated = run.validate(resumed)
    best = validated.details["best"]
    assert (validated.status, best["step"], list(best["validation"]["nodes"])) == ("completed", 10, ["validators"])
    weights, about = exported(best["uri"], tmp_path / "lm.safetensors", "--set", f"storage.endpoint={proxy.url}")
    model = Llama(Architecture(**{name: about["architecture"][name] for name in Architecture.__annotations__}))
    model.load_state_dict(weights)
    end = about["tokenizer"]["end_token"]
    tokens = torch.tensor([end, *HELD_OUT.encode(), end])
    logits = torch.cat([model(row[None])[0] for row in tokens[:-1].split(32)])
    perplexity = math.exp(torch.nn.functional.cross_entropy(logits, tokens[1:]).item())
    assert validated.metric("validation.perplexity").value == pytest.approx(perplexity, rel=1e-4)


def test_a_sharded_fine_tuning_of_three_trainers_resumes_on_two_and_scores_the_same_elsewhere(
    cluster, project, photos, tmp_path
):
    theirs = {"train.optimizer": "mine:two_rates", "train.loss": "mine:smoothed", "train.transform": "mine:rotated"}
    sharded = {"train.strategy": "fsdp2", "train.activation_checkpointing": True, "checkpoint.mode": "custom"}
    run = cluster.new_run(
        theirs | sharded | {"train.batch_size": 8, "train.epochs": 2, "validation.fn": "inline"}, project
    )
    first = run.train()
    assert first.details["ran_with"]["optimizer"] == "SGD at 0.02, 0.2 with LambdaLR", first
    assert (first.details["recipe"]["learning_rate"], first.metric("train.loss").value > 100) == (None, True)
    [last] = Path(run.folder.path).rglob("step-0000010")
    assert StoredCheckpoint.at(Location(uri=str(last))).load()["model"]["0.1.num_batches_tracked"] == 10
    shutil.rmtree(last)

    on_trainers(run, 2)
    resumed = run.train()
    assert (resumed.status, resumed.details["resumed_at_step"]) == ("completed", 5), resumed
    stored = run.validate(resumed).details["checkpoints"][-1]
    assert (stored["step"], stored["metrics"]["learning_rate_1"]) == (10, pytest.approx(0.2 * math.cos(1)))

    weights, about = exported(stored["uri"], tmp_path / "model.safetensors")
    model, stated = small_model(len(about["classes"])).eval(), about["transform"]
    model.load_state_dict(weights)
    resize, crop = transforms.Resize(stated["resize"]), transforms.CenterCrop(stated["center_crop"])
    prepare = transforms.Compose(
        [resize, crop, transforms.ToTensor(), transforms.Normalize(stated["mean"], stated["std"])]
    )
    files = sorted(Path(photos.path).glob("val/*/*"))
    logits = model(torch.stack([prepare(Image.open(file)) for file in files]))
    labels = torch.tensor([about["classes"].index(file.parent.name) for file in files])
    assert stored["metrics"]["accuracy"] == pytest.approx((logits.argmax(1) == labels).float().mean().item())
    assert stored["metrics"]["loss"] == pytest.approx(
        torch.nn.functional.cross_entropy(logits, labels).item(), abs=0.01
    )


def test_their_workload_is_trained_and_validated(cluster, project):
    settings = {"train.workload": "mine:Regression", "train.batch_size": 4, "train.learning_rate": 0.1}
    run = cluster.new_run(
        settings | {"validation.fn": "trainer", "train.epochs": 1, "checkpoint.every_steps": 5}, project
    )
    trained = run.train()
    assert trained.summary.startswith("mine:Regression, 5 steps on 3 trainers"), trained
    scores = run.validate(trained).details["best"]["metrics"]
    assert (scores["rows"], scores["loss"] < 2) == (1, True)
