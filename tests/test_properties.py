"""Whatever is in a settings file or a manifest, the answer is the right value or a refusal: never a crash."""

import json

import pytest
import yaml
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from nighttrain.common.encoding import decode_text
from nighttrain.configs.loader import KEYS, Request, load_settings, parse_assignments
from nighttrain.errors import CheckError, InputError
from nighttrain.storage import Location
from nighttrain.train.checkpoints.store import StoredCheckpoint, write_manifest
from nighttrain.train.checkpoints.transfer import write_file
from tests.support.data import manifest_at

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=4,
)


@seeded
@given(st.dictionaries(st.sampled_from(KEYS), values, max_size=2))
def test_any_value_of_any_setting_loads_or_is_refused_by_its_section(tmp_path, content):
    (tmp_path / "nighttrain.yaml").write_text(yaml.safe_dump(content))
    try:
        assert load_settings(Request("nightly", tmp_path)).shown()
    except InputError as error:
        assert any(key.partition(".")[0] in str(error) for key in content)  # noqa: PT017


@seeded
@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")).map("# {}".format),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]),
)
@example("path,label\n1.jpg,Леди Лубура\n", "utf-16-le")
@example('{"file_name": "1.jpg", "label": "付感拜核"}\n{"file_name": "2.jpg", "label": "café dog"}\n' * 8, "utf-8")
@example("# encoding: cp1252\nname: café", "utf-8")
def test_unicode_is_never_taken_for_another_encoding(text, encoding):
    assert decode_text(text.encode(encoding)) == text


@seeded
@given(st.lists(st.integers(1, 99), min_size=3, max_size=3), st.lists(st.booleans(), min_size=3, max_size=3))
def test_the_last_layer_that_gives_a_key_wins(tmp_path, epochs, present):
    top, section, assigned = (
        {"train.epochs": value} if is_given else {} for value, is_given in zip(epochs, present, strict=True)
    )
    (tmp_path / "nighttrain.yaml").write_text(
        yaml.safe_dump(top | {"nightly": section, "train/async": {"train.epochs": 100}})
    )
    overrides = parse_assignments([f"{key}={value}" for key, value in assigned.items()])
    expected = ({"train.epochs": 3} | top | section | assigned)["train.epochs"]
    assert load_settings(Request("nightly", tmp_path, overrides=overrides)).train.epochs == expected


def checkpoint_in(path, content):
    folder = Location(uri=str(path))
    entry = write_file(folder / "state.pt", lambda file: file.write(content))
    write_manifest(folder, manifest_at(1).model_copy(update={"files": {"state.pt": entry}}))
    return folder


@seeded
@given(st.binary(min_size=1), st.binary())
def test_a_manifest_vouches_for_its_own_bytes_only(tmp_path, written, found):
    folder = checkpoint_in(tmp_path, written)
    StoredCheckpoint.at(folder).verify()
    if found != written:
        (folder / "state.pt").write_bytes(found)
        with pytest.raises(CheckError, match="is damaged"):
            StoredCheckpoint.at(folder).verify()


@seeded
@given(st.sampled_from(sorted(manifest_at(1).model_dump())), values)
def test_any_edit_of_a_manifest_is_read_or_refused_by_name(tmp_path, key, value):
    file = checkpoint_in(tmp_path, b"weights") / "manifest.json"
    file.write_bytes(json.dumps(json.loads(file.read_bytes()) | {key: value}).encode())
    try:
        assert StoredCheckpoint.at(Location(uri=str(tmp_path))).manifest.files["state.pt"].bytes == 7
    except (CheckError, InputError) as error:
        assert str(file) in str(error)  # noqa: PT017
