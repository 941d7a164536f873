import textwrap

import pytest
import yaml

from nighttrain.cluster.files import read_cluster_file
from nighttrain.errors import InputError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cluster.yaml"


@pytest.fixture
def read(path):
    """Reads YAML text, or any other value saved as YAML."""

    def write_and_read(content, **options):
        text = textwrap.dedent(content) if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False)
        path.write_text(text, encoding="utf-8")
        return read_cluster_file(path, **options)

    return write_and_read


@pytest.fixture
def refusal(read, path):
    def message(content):
        with pytest.raises(InputError) as error:
            read(content)
        assert str(path) in str(error.value)
        assert "\n" not in str(error.value)
        return str(error.value)

    return message
