"""The tutorial from its fourth step on, against a plain Ray cluster. tests/test_docs.py follows the steps before."""

import contextlib
import os
import shlex
import sys
from unittest import mock

import pytest

from nighttrain.results.history import History
from tests.flows.test_attach import TOKEN, theirs  # noqa: F401
from tests.support.commands import nighttrain
from tests.support.docs import ROOT, follow, unlike_the_manual
from tests.support.serving import serving


@pytest.mark.slow
@pytest.mark.extended
def test_it_leads_to_a_scheduled_night_on_their_cluster(theirs, bucket, inbox, tmp_path):  # noqa: F811
    project, page = tmp_path / "nightly", tmp_path / "tutorial.md"
    project.mkdir()
    page.write_text((ROOT / "docs/tutorial.md").read_text().partition("## 4.")[2])
    stand_ins = {
        "http://127.0.0.1:8265": f"{theirs.address}\n  python: {sys.executable}\n  logical_gpus: true",
        "validation:\n": "ingest: {rows: 256, repeats: 1}\np2p: {sizes: 8, signal_count: 50}\nvalidation:\n",
        "s3://ml-platform": bucket.uri,
        "YOUR_WEBHOOK_URL": inbox.url,
        "30 2 * * *": "30 2 29 2 *",  # never tonight
    }
    shell = {"NIGHTTRAIN_HOME": str(tmp_path / "home"), "AWS_ENDPOINT_URL": bucket.endpoint, "RAY_AUTH_TOKEN": TOKEN}
    with mock.patch.dict(os.environ, shell), contextlib.ExitStack() as stack:
        for line in follow(page, project, stand_ins):
            match shlex.split(line):
                case ["export", assignment]:
                    os.environ.update([assignment.split("=")])
                case ["nighttrain", "run", "nightly"]:
                    pass  # the deployment's run, further on, does the same work
                case ["nighttrain", "serve"]:
                    served = stack.enter_context(serving(project))
                case ["eval", "$(nighttrain env)"]:
                    os.environ.update(served.env)
                case [program, *words]:
                    done = served.prefect(*words) if program == "prefect" else nighttrain(*words, cwd=project)
                    assert done.returncode == 0, done.stdout + done.stderr
        [schedule] = served.deployment("nightly/full")["schedules"]

    assert (schedule["active"], schedule["schedule"]["timezone"]) == (True, "Europe/Paris")
    assert done.stdout.startswith("No open alerts.")
    history = History(bucket / "nighttrain")
    [record] = history.records(history.runs())
    assert (record.status, record.cluster["provider"]) == ("completed", "attach")
    assert not unlike_the_manual(record.stages)
    assert inbox.received == []
