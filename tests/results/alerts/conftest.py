import pytest

from nighttrain.storage import Location


@pytest.fixture
def storage(tmp_path):
    return Location(uri=str(tmp_path))
