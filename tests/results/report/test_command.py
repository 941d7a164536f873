import pytest
from typer.testing import CliRunner

from nighttrain.cli import app
from nighttrain.errors import InputError
from tests.support.records import a_history


@pytest.fixture
def report(storage, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nighttrain.yaml").write_text(f"storage:\n  uri: {storage}\n")
    return lambda *arguments: CliRunner().invoke(app, ["report", *map(str, arguments)], catch_exceptions=False)


def test_it_writes_the_latest_run_and_prints_where(report, storage, tmp_path):
    latest = a_history(storage, 2, stages=[])[-1]
    file = tmp_path / f"report-{latest.run_id[-8:]}.html"
    assert report().stdout == f"{file}\n"
    assert latest.run_id in file.read_text(encoding="utf-8")


def test_it_writes_the_run_that_is_named_where_it_is_told(report, storage, tmp_path):
    first = a_history(storage / "other", 2, stages=[])[0]
    report(first.run_id[-6:], "--output", "new/first.html", "--set", f"storage.uri={storage / 'other'}")
    assert first.run_id in (tmp_path / "new/first.html").read_text(encoding="utf-8")


def test_bad_input(report, storage, tmp_path):
    with pytest.raises(InputError, match="holds no runs"):
        report()
    a_history(storage, 1, stages=[])
    with pytest.raises(InputError, match="has no run xyz"):
        report("xyz")
    with pytest.raises(InputError, match=r"Is a directory\. Name another file with --output"):
        report("--output", tmp_path)


def test_the_files_ending_chooses_the_format(report, storage, tmp_path):
    a_history(storage, 1, stages=[])
    for name, start in [("r.md", "# Passed"), ("R.Markdown", "# Passed"), ("r.htm", "<!doctype"), ("r", "<!doctype")]:
        report("-o", name)
        assert (tmp_path / name).read_text(encoding="utf-8").startswith(start)
    with pytest.raises(InputError, match=r"r\.pdf .* \.html or \.md"):
        report("-o", "r.pdf")
