import json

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
