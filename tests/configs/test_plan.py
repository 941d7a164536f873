import json
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest

from nighttrain.cluster.jobs.project.digest import _SETTINGS_KEY
from nighttrain.cluster.providers.attach.groups import Node
from nighttrain.configs.describe import describe_limits
from nighttrain.configs.loader import Request
from nighttrain.configs.model import RunSettings
from nighttrain.configs.plan import make_plan
from nighttrain.configs.preset import cluster_path
from nighttrain.configs.stage_list import all_stages
from nighttrain.errors import InputError
from nighttrain.record import RunRecord, StageResult
from nighttrain.results.attempts import Attempt, run_folder
from nighttrain.stages import STAGES
from nighttrain.stages.stage import StageSettings
from nighttrain.storage import Location
from tests.cluster.kuberay.clusters import ray_cluster, template
from tests.support.data import write_folders, write_parquet
from tests.support.records import a_record, store


def plan(name="nightly", only=(), rerun=None, **overrides):
    overrides = {"data.generated_rows": 8} | {key.replace("__", "."): value for key, value in overrides.items()}
    return make_plan(Request(name, Path.cwd(), overrides=overrides, only=only, rerun=rerun))


@pytest.fixture
def elsewhere(monkeypatch):
    """Settings for a cluster of several hosts, which no test can have."""
    nodes = [Node(8, gpus, None, {"ray.io/node-id": str(gpus)}, False) for gpus in (2, 0)]
    monkeypatch.setattr("nighttrain.cluster.providers.attach.planning.live_nodes", lambda _: (nodes, False))
    monkeypatch.setattr("nighttrain.configs.plan.LOOPBACK", "127.0.0.2")  # so that the tests' S3 server will do
    return {"name": "ingest/fixed", "cluster__provider": "attach", "cluster__address": "127.0.0.1:9"}


def test_a_gpu_type_chooses_its_group_or_is_refused():
    layout = plan(train__accelerator="a10g").layout
    assert (layout.train_group.name, layout.validation_group.name) == ("validators", "trainers")
    with pytest.raises(InputError, match=r"train.accelerator is H100.*It has: A100, A10G"):
        plan(train__accelerator="H100")
    with pytest.raises(InputError, match="only the trainers have that GPU type"):
        plan(validation__accelerator="A100")


def test_the_most_nodes_and_node_hours_follow_from_the_file_and_the_deadlines():
    deadlines = {f"deadlines__{step}_s": 1140 for step in ("provision", "ingest", "judge")}
    assert "(9 nodes and 9.0 node-hours at the file's full size)" in describe_limits(
        plan("ingest/autoscaling", **deadlines)
    )


def test_inline_validation_needs_no_validation_group_unless_the_deployment_validates_in_other_ways():
    assert plan("train/async", validation__fn="inline").layout.validation_group is None
    assert plan("train/compare", validation__fn="inline").layout.validation_group.accelerator == "A10G"
    with pytest.raises(InputError, match="inline, which needs a training to run in"):
        plan("validate/checkpoint", validation__fn="inline")


def test_a_head_that_does_the_work_is_one_node(tmp_path):
    (file := tmp_path / "alone.yaml").write_text(json.dumps(ray_cluster(head={"template": template(gpus=2, cpu="8")})))
    assert "(1 node and" in describe_limits(plan("p2p/signal", cluster__file=str(file)))


def test_a_step_for_one_side_has_the_deadline_of_its_kind():
    deadlines = RunSettings(deadlines={"provision_s": 77}).deadlines
    assert (deadlines.of("provision b"), deadlines.of("matmul")) == (77, deadlines.benchmark_s)


def test_several_hosts_cannot_use_a_folder_unless_all_mount_it(elsewhere, bucket, tmp_path):
    photos = write_folders(Location(uri=str(tmp_path / "photos")), train=6).uri
    on_s3 = {"storage__uri": bucket.uri, "storage__endpoint": bucket.endpoint}
    (bucket / "table.csv").write_bytes(
        f"path,label\n{photos}/train/red/0002.jpg,a\n{photos}/train/red/0005.jpg,b".encode()
    )
    for settings, key in [
        ({}, "storage.uri"),
        (on_s3 | {"data__path": photos}, "data.path"),
        (on_s3 | {"data__path": f"{bucket}/table.csv"}, "data.path"),
    ]:
        with pytest.raises(InputError, match=rf"{key}: .* is on this machine"):
            plan(**elsewhere, **settings)
    assert plan(**elsewhere, **on_s3, data__path=photos, cluster__shared_folders=[str(tmp_path)]).catalog.path == photos


def test_several_hosts_get_the_generated_data_from_storage(elsewhere, bucket):
    catalog = plan(**elsewhere, storage__uri=bucket.uri, storage__endpoint=bucket.endpoint).catalog
    assert catalog.path.startswith(f"{bucket}/generated/")
    assert catalog.describe() == plan("ingest/fixed").catalog.describe()


def test_a_bucket_that_cannot_be_written_is_refused(s3_endpoint):
    with pytest.raises(InputError, match="s3://no-such-bucket cannot be written"):
        plan(storage__uri="s3://no-such-bucket", storage__endpoint=s3_endpoint)


def test_an_attached_cluster_is_not_taken_for_a_shape_that_it_has_not(elsewhere, bucket):
    settings = elsewhere | {"storage__uri": bucket.uri, "storage__endpoint": bucket.endpoint}
    assert [group.role for group in plan(**settings | {"name": "ingest/gpu-only"}).layout.groups] == ["train"]
    with pytest.raises(InputError, match="known to autoscale"):
        plan(**settings | {"name": "ingest/autoscaling"})


def test_a_rerun_has_the_stages_of_its_run_and_keeps_those_that_it_did_not_reach(tmp_path):
    def attempt(number, **signal):
        stages = [StageResult(name="signal", **signal)]
        record = RunRecord(
            run_id="abc",
            name="nightly/full",
            status="crashed",
            emulated=True,
            started_at=datetime.now(UTC),
            stages=stages,
        )
        stored = Attempt(run_folder(Location(uri=str(tmp_path)), "abc"), number)
        stored.write_start(record)
        return stored

    attempt(1).write_stage(StageResult(name="signal", summary="measured"), "")
    assert attempt(2, status="skipped", summary="not reached").read().stage("signal").summary == "measured"
    assert plan(rerun="ab", storage__uri=str(tmp_path)).stages == ["signal"]
    with pytest.raises(InputError, match="abc is a run of nightly/full, not of p2p/signal"):
        plan("p2p/signal", rerun="ab", storage__uri=str(tmp_path))
    assert plan(rerun="ab", only=["ingest"], storage__uri=str(tmp_path)).stages == ["ingest", "signal"]


def test_single_stages():
    assert plan(only=["signal", "ingest"]).stages == ["ingest", "signal"]
    for asked, cause in [
        ({"only": ["validate"]}, "--rerun"),
        ({"only": ["trian"]}, "no stage trian"),
        ({"rerun": "abc"}, "has no run abc"),
    ]:
        with pytest.raises(InputError, match=cause):
            plan(**asked)


def test_storage_on_loopback_is_refused_for_a_cluster_elsewhere(elsewhere):
    with pytest.raises(InputError, match="which on a node is that node"):
        plan(**elsewhere, storage__uri="s3://bucket/runs", storage__endpoint="http://localhost:9")


def test_a_rerun_stands_for_the_night_that_it_continues(tmp_path):
    due = {"scheduled_for": "2026-03-01T04:00:00+00:00"}
    store(
        a_record(stages=["signal"]).model_copy(update={"run_id": "abcd1234", "environment": due}),
        Location(uri=str(tmp_path)),
    )
    assert plan(rerun="abcd1234", storage__uri=str(tmp_path)).scheduled_for == due["scheduled_for"]


def test_emulated_storage_cannot_size_parquet(tmp_path):
    write_parquet(tmp_path / "train.parquet", 12)
    with pytest.raises(InputError, match="Rehearse on image files"):
        plan("ingest/sizing", data__path=str(tmp_path / "train.parquet"))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, ("resnet50", 128, 150, 100)),
        ({"train__batch_size": 50, "checkpoint__every_steps": 7}, ("resnet50", 50, 100, 7)),
        ({"train__model": "small"}, ("small", 32, 60, 100)),
        ({"train__model": "resnet50", "train__epochs": 3}, ("resnet50", 128, 3, None)),
        ({"train__image_size": 448}, ("resnet50", 32, 60, 100)),
        ({"train__batch_size": 1}, ("resnet50", 1, 3, None)),
    ],
)
def test_real_gpus_get_work_that_measures_them_and_what_the_user_set_stays(on_gpus, given, expected):
    settings = plan(**on_gpus, data__generated_rows=300, **given).settings
    train = settings.train
    assert (train.model, train.batch_size, train.epochs, settings.checkpoint.every_steps) == expected


@pytest.fixture
def on_gpus(elsewhere, monkeypatch, tmp_path):
    monkeypatch.setattr("nighttrain.stages.train.check_model", lambda *_: None)
    shared = {"cluster__shared_folders": [str(tmp_path)], "storage__uri": str(tmp_path), "validation__fn": "inline"}
    return elsewhere | shared | {"name": "train/async"}


def test_a_rehearsal_and_a_fine_tuning_keep_their_size(on_gpus, tmp_path):
    (tmp_path / "start.pt").touch()
    for settings in (plan("train/async").settings, plan(**on_gpus, train__weights=str(tmp_path / "start.pt")).settings):
        assert (settings.train.model, settings.train.batch_size, settings.train.epochs) == ("small", 32, 3)


@pytest.mark.parametrize(
    ("memory", "batch_size"), [(["81559 MiB"], 128), (["24564 MiB", "8192 MiB"], 64), (["[N/A]"], 128)]
)
def test_the_batch_fits_this_machines_smallest_gpu_and_generated_rows_fill_it(on_gpus, monkeypatch, memory, batch_size):
    monkeypatch.setattr("nighttrain.train.defaults.ask_driver", lambda _: memory)
    cluster = plan(**on_gpus).cluster
    cluster = replace(cluster, is_on_this_machine=True, layout=cluster.layout.model_copy(update={"trainers": 16}))
    sections = STAGES["train"].defaults(StageSettings(), cluster)
    assert (sections["train"].batch_size, sections["data"].generated_rows) == (batch_size, 16 * batch_size)


def test_nodes_get_the_extra_that_the_weights_need(on_gpus, tmp_path):
    (weights := tmp_path / "start.safetensors").touch()
    packages = plan(**on_gpus, train__weights=str(weights)).cluster.packages
    assert (packages, plan(**on_gpus).cluster.packages) == (["huggingface-hub>=1", "safetensors>=0.5"], [])


def test_a_job_of_the_users_keeps_the_name_health(tmp_path):
    def health_of(deployment):
        request = Request(deployment, tmp_path, overrides={"jobs": {"health": {"run": "true"}}})
        return all_stages(request.preset, request.settings)["health"]

    assert (health_of("nightly").job.run, health_of("cluster/health").job) == ("true", None)


def test_a_cluster_file_and_text_stay_off_the_nodes(tmp_path):
    (tmp_path / "cluster.yaml").write_bytes(cluster_path("gpu-only").read_bytes())
    for name in ("train.py", "corpus.txt"):
        (tmp_path / name).write_text("pass")
    overrides = {"cluster.file": "cluster.yaml", "data.text": "corpus.txt", "stages": ["mine"]}
    made = make_plan(Request("nightly", tmp_path, overrides=overrides | {"jobs.mine.run": "python train.py"}))
    assert made.project.files == [tmp_path / "train.py"]


def test_every_section_marks_a_file_as_settings():
    assert [name for name in RunSettings.model_fields if not _SETTINGS_KEY.fullmatch(name)] == []
