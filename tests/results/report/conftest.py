import pytest

from nighttrain.results.report import render_report
from nighttrain.storage import Location
from tests.results.report.runs import a_slow_night, an_awkward_run
from tests.support.records import store


@pytest.fixture
def storage(tmp_path):
    return Location(uri=str(tmp_path / "storage"))


@pytest.fixture(scope="session")
def slow_night(tmp_path_factory):
    storage = Location(uri=str(tmp_path_factory.mktemp("slow")))
    return render_report(a_slow_night(storage), storage)


@pytest.fixture(scope="session")
def awkward_run(tmp_path_factory):
    storage = Location(uri=str(tmp_path_factory.mktemp("awkward")))
    record = an_awkward_run()
    store(record.model_copy(update={"run_id": "earlier"}), storage)
    return render_report(record, storage)
