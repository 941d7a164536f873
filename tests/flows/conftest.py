import pytest

from tests.support.serving import serving

# The 29th of February is never tonight.
SETTINGS = "schedule: {cron: 30 1 29 2 *, timezone: Europe/Paris}\n"


@pytest.fixture(scope="package")
def served(tmp_path_factory):
    """`nighttrain serve`, whose Prefect server `nighttrain run` then uses too."""
    project = tmp_path_factory.mktemp("served")
    (project / "nighttrain.yaml").write_text(SETTINGS)
    with serving(project) as running:
        yield running
