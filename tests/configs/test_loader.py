import re
from pathlib import Path

import pytest

from nighttrain.configs.loader import Request, load_settings, parse_assignments
from nighttrain.configs.model import RunSettings
from nighttrain.configs.plan import make_plan
from nighttrain.configs.template import settings_template
from nighttrain.errors import InputError


def load(folder, text, name="nightly", *assignments):
    (folder / "nighttrain.yaml").write_text(text)
    return load_settings(
        Request(name, folder, overrides=parse_assignments(list(assignments)), overrides_origin="--set")
    )


def test_each_layer_wins_over_the_one_before(tmp_path):
    top = "cluster: {file: gpu-only}\ningest: {rows: 1, repeats: 7}\n"
    section = top + "ingest/autoscaling:\n  cluster.file: fixed\n  ingest: {rows: 2}\n"
    assert load(tmp_path, top).cluster.file == "gpu-only"
    assert load(tmp_path, "", "ingest/autoscaling").cluster.file == "autoscaling"
    assert load(tmp_path, top, "ingest/autoscaling").cluster.file == "gpu-only"
    assert load(tmp_path, section, "ingest/autoscaling").cluster.file == "fixed"
    assert load(tmp_path, section, "ingest/fixed").ingest.rows == 1
    overridden = load(tmp_path, section, "ingest/autoscaling", "ingest.rows=3").ingest
    assert (overridden.rows, overridden.repeats) == (3, 7)


def test_paths_start_at_the_file_that_gives_them(tmp_path):
    (tmp_path / "team").mkdir()
    (tmp_path / "team/night.yaml").write_text("data: {path: 2024}\ncluster: {file: ../ours.yaml}")
    settings = load_settings(Request("nightly", tmp_path, Path("team/night.yaml"), {"storage.uri": "out"}))
    found = [settings.data.path, settings.cluster.file, settings.storage.uri]
    assert found == [str(tmp_path / name) for name in ("team/2024", "ours.yaml", "out")]


def test_assignments_are_yaml_unless_that_would_spoil_them():
    given = ["a=1e-3", "b=[8, 1MiB]", "c=null", "d=*/5 * * * *", "e=shoot #2/a=b"]
    assert list(parse_assignments(given).values()) == [0.001, [8, "1MiB"], None, "*/5 * * * *", "shoot #2/a=b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {epoch: 3}", r"unknown key train.epoch \(set to 3\). Did you mean train.epochs\?"),
        ("trian: {epochs: 3}", "Did you mean train.epochs"),
        ("epochs: 3", "Did you mean train.epochs"),
        ("train: {epochs: 0}", "train.epochs is 0: it should be greater than or equal to 1"),
        ("train: {epochs: yes}", "train.epochs is true"),
        ("train: {model: my model}", "train.model is 'my model'.*module:function"),
        ("train: 3", "expected `key: value` lines"),
        ("train: {epochs: 1}\ntrain.epochs: 2", "train.epochs is given twice"),
        ("ingest: {loader: fast}", "'fast': must be tuned, reference, torch, mock, or your own module:function"),
        ("checkpoint: {fn: 'a:b'}", "only called with checkpoint.mode=custom"),
        ("schedule: {cron: 61 * * * *}", "schedule.cron.*minute"),
        ("schedule: {timezone: Paris}", "IANA"),
        ("storage: {uri: 'gs://a'}", "local path or s3://"),
        ("ingest/fixd: {}", "Did you mean ingest/fixed"),
        ("p2p/signal: {p2p: {channels: 99}}", "section p2p/signal: p2p.channels is 99"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, text, message):
    with pytest.raises(InputError, match=f"nighttrain.yaml.*{message}"):
        load(tmp_path, text)


def test_a_file_that_has_gone_never_means_the_defaults(tmp_path):
    with pytest.raises(InputError, match=r"gone\.yaml does not exist"):
        load_settings(Request("nightly", tmp_path, Path("gone.yaml")))
    with pytest.raises(InputError, match="project folder"):
        load_settings(Request("nightly", tmp_path / "gone"))


def test_the_template_gives_the_defaults_as_it_is_and_with_every_key_uncommented(tmp_path):
    uncommented = re.sub(r"(?m)^  # ", "  ", settings_template())
    assert load(tmp_path, settings_template()) == load(tmp_path, uncommented) == RunSettings()


def test_the_settings_in_a_record_load_again(tmp_path):
    settings = load(tmp_path, "p2p: {sizes: 4..1k}\nstorage: {endpoint: 'http://127.0.0.1:1/'}")
    assert load_settings(Request("nightly", tmp_path, overrides=settings.model_dump(mode="json"))) == settings


def test_an_address_given_by_set_serves_other_deployments_sections_too(tmp_path):
    text = "cluster.provider: attach\ningest/fixed: {ingest.rows: 2}\n"
    assert "8265" in load(tmp_path, text, "nightly", "cluster.address=127.0.0.1:8265").cluster.address


@pytest.mark.parametrize("name", ["ingest/fixed", "ingest/autoscaling"])
def test_the_top_level_wins_over_a_presets_cluster_and_placement(tmp_path, name):
    settings = load(tmp_path, "cluster: {file: ours.yaml}\ningest: {placement: data-nodes}", name)
    assert (settings.cluster.file, settings.ingest.placement) == (str(tmp_path / "ours.yaml"), "data-nodes")


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("train/async", "checkpoint.mode", "sync"),
        ("ingest/gpu-only", "ingest.placement", "data-nodes"),
        ("ingest/sizing", "ingest.placement", "anywhere"),
    ],
)
def test_a_top_level_that_contradicts_a_deployment_is_refused_until_its_section_decides(tmp_path, name, key, value):
    with pytest.raises(InputError, match=f"{key} is {value} for all deployments.*in the section {name}"):
        load(tmp_path, f"{key}: {value}", name)
    section, field = key.split(".")
    assert load(tmp_path, f"{key}: {value}\n{name}: {{{key}: {value}}}", name).shown()[section][field] == value


def test_switches_take_yes_and_no(tmp_path):
    settings = load(tmp_path, "aws: {spot: yes}\ncluster: {exclusive: no, logical_gpus: On}")
    assert (settings.aws.spot, settings.cluster.exclusive, settings.cluster.logical_gpus) == (True, False, True)


LONG = "k" * 200_000


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"? {LONG}\n: 1", "unknown key"),
        (f"? {LONG}/a\n: 1", "no deployment"),
        (f"train.model: {LONG}", "train.model"),
        (f"aws.tags: {{team: {LONG}}}", "at most 256 characters"),
        (f"p2p.sizes: {LONG}", "not a size"),
        (f"code.packages: [{'a b ' * 50_000}]", "not a pip requirement"),
        (f"p2p.sizes: {list(range(1, 2000))}", "at most 1000 items"),
        (f"p2p.sizes: {','.join(map(str, range(1, 90_000)))}", "at most 1000 items"),
    ],
    ids=lambda value: value[:20],
)
def test_long_input_gets_a_short_answer(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        load(tmp_path, text)
    assert len(str(refusal.value)) < 3100


def test_only_the_nightly_measures_the_stock_pipeline_unless_told_otherwise(tmp_path):
    def share(name, value):
        overrides = {"ingest.reference_share": value, "data.generated_rows": 16}
        return make_plan(Request(name, tmp_path, overrides=overrides)).settings.ingest.reference_share

    assert (share("nightly", None), share("nightly", 0), share("ingest/fixed", None)) == (0.125, 0, None)
