import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from nighttrain.cli.data import app
from nighttrain.errors import InputError
from tests.ingest.sources.samples import jpeg, place_of, write_parquet


def show(*arguments):
    result = CliRunner().invoke(app, ["show", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0
    return result


def write_photos(place):
    good = jpeg()
    files = {"[red]/1.jpg": good, "[red]/cut[/b].jpg": good[:-200], ":dog:/1.jpg": good, ":dog:/text.jpg": b"hello"}
    for name, data in (files | {":dog:/big.jpg": jpeg((64, 64))}).items():
        (place / name).write_bytes(data)


def test_json_counts_readable_rows_and_names_the_rest(place):
    write_photos(place)
    endpoint = ["--endpoint", place.endpoint] if place.endpoint else []
    result = show(place, "--json", "--max-pixels", 1000, *endpoint)
    summary = json.loads(result.stdout)
    assert summary["classes"] == [":dog:", "[red]"]
    assert list(summary["splits"]) == ["train"]
    train = summary["splits"]["train"]
    assert (train["rows"], train["rows_by_class"]) == (2, {":dog:": 1, "[red]": 1})
    assert train["unreadable"] == list(train["reasons"]) == [":dog:/big.jpg", ":dog:/text.jpg", "[red]/cut[/b].jpg"]
    assert "5/5" in result.stderr


def test_names_are_not_markup(tmp_path):
    write_photos(place_of(tmp_path))
    table, _, unreadable = show(tmp_path).stdout.partition("readable rows")
    assert "[red]" in table
    assert ":dog:" in table
    assert "[red]/cut[/b].jpg" in unreadable


def test_options_choose_columns(tmp_path):
    write_parquet(tmp_path, "a.parquet", {"image": [jpeg(), None], "colour": ["x", "y"], "shape": ["p", "q"]})
    summary = json.loads(show(tmp_path / "a.parquet", "--label-column", "shape", "--json").stdout)
    assert summary["classes"] == ["p", "q"]
    assert summary["splits"]["train"]["unreadable"] == ["a.parquet row 1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["no/such/folder"], "does not exist"),
        (["gs://bucket"], "PATH 'gs://bucket': must be a local path or s3://"),
        ([".", "--class-depth", "0"], "--class-depth 0"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        show(*arguments)


def test_control_characters_do_not_reach_the_terminal(tmp_path):
    place = place_of(tmp_path / "top\x1b[2J")
    for name in "a\x1b]0;title\x07/1\x1b[31m.jpg", "b\x9b1m/2\nfake line.jpg", "b\x9b1m/1.\x1b[0m":
        (place / name).write_bytes(b"no image")
    for arguments in [], ["--json"]:
        output = show(place.uri, *arguments).stdout
        assert output.replace("\n", "").isprintable()
        assert "a\\u001b]0;title" in output
        assert "\nfake line" not in output


def test_control_characters_in_a_refusal_do_not_either(tmp_path):
    (tmp_path / "a.csv").write_text("path,label\n\x1b[2J.jpg,a\n")
    command = [sys.executable, "-c", "from nighttrain.cli import main; main()", "data", "show", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert "\\u001b[2J.jpg" in result.stderr


def test_any_setting_can_be_stated_and_shared_images_are_said(tmp_path):
    for name in "first/a/1.jpg", "first/b/1.jpg":
        (place_of(tmp_path) / name).write_bytes(jpeg())
    (tmp_path / "second").symlink_to("first")
    summary = json.loads(show(tmp_path, "--set", "data.train=first", "--set", "val={path: second}", "--json").stdout)
    assert {split: found["rows"] for split, found in summary["splits"].items()} == {"train": 2, "val": 2}
    assert summary["notes"] == ["The train and val splits share 2 images, of the 2 in val."]
