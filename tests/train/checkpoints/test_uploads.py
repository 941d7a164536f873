import contextlib
import os
import shutil
import socket
import subprocess
import sys

import boto3
import pytest

from nighttrain.errors import InfrastructureError
from nighttrain.storage import Location
from nighttrain.train.checkpoints.uploads import abort_uploads, upload_with_retries
from tests.support.commands import wait_until

KILLED_IN_MID_UPLOAD = """
import os, sys, time, boto3
from nighttrain.storage import Location
from nighttrain.train.checkpoints.transfer import write_file

def produce(file):
    file.write(bytes(6 << 20))
    client = boto3.client("s3", endpoint_url=target.endpoint)
    while "Uploads" not in client.list_multipart_uploads(Bucket=target.bucket):
        time.sleep(0.05)
    os.kill(os.getpid(), 9)

write_file(target := Location.model_validate_json(sys.argv[1]), produce)
"""


def unfinished(target):
    client = boto3.client("s3", endpoint_url=target.endpoint)
    return client.list_multipart_uploads(Bucket=target.bucket, Prefix=target.key).get("Uploads", [])


def begin(target):
    boto3.client("s3", endpoint_url=target.endpoint).create_multipart_upload(Bucket=target.bucket, Key=target.key)


@contextlib.contextmanager
def minio(folder):
    """Yields its address, and a function that restarts it."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        port, console = first.getsockname()[1], second.getsockname()[1]
    env = {"MINIO_ROOT_USER": "testing", "MINIO_ROOT_PASSWORD": os.environ["AWS_SECRET_ACCESS_KEY"]}
    env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(folder)}
    addresses = ["--address", f"127.0.0.1:{port}", "--console-address", f"127.0.0.1:{console}"]
    endpoint, servers = f"http://127.0.0.1:{port}", []

    def is_ready():
        with contextlib.suppress(Exception):
            return boto3.client("s3", endpoint_url=endpoint).list_buckets()

    def stop():
        for server in servers:
            server.kill()
            server.wait()

    def restart():
        stop()
        servers.append(subprocess.Popen([shutil.which("minio"), "server", folder / "data", *addresses], env=env))
        wait_until(is_ready, "MinIO to start", timeout_s=60)

    try:
        restart()
        yield endpoint, restart
    finally:
        stop()


@pytest.fixture(params=["moto", "minio"])
def server(request, tmp_path, monkeypatch):
    """A run's folder, and a function that restarts its server."""
    if request.param == "moto":
        yield request.getfixturevalue("bucket") / "run", lambda: None
        return
    if not shutil.which("minio"):
        pytest.skip("minio is not installed")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing-minio")  # MinIO wants eight characters
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)  # it remembers the other secret
    with minio(tmp_path) as (endpoint, restart):
        boto3.client("s3", endpoint_url=endpoint).create_bucket(Bucket="bucket")
        yield Location(uri="s3://bucket/run", endpoint=endpoint), restart


def test_uploads_are_aborted_under_our_folder_only(server):
    run, _ = server
    ours, theirs = run / "job/step-1/state.pt", run.model_copy(update={"uri": f"{run}-too/state.pt"})
    begin(ours)
    begin(theirs)
    abort_uploads(run)
    assert (len(unfinished(ours)), len(unfinished(theirs))) == (0, 1)


def test_the_upload_of_a_killed_process_is_aborted_after_a_restart(server):
    run, restart = server
    target = run / "job/step-1/state.pt"
    assert subprocess.run([sys.executable, "-c", KILLED_IN_MID_UPLOAD, target.model_dump_json()]).returncode == -9
    restart()
    assert unfinished(target)
    abort_uploads(run)
    assert (unfinished(target), run.files()) == ([], [])


def test_the_first_try_of_an_upload_is_aborted_after_a_restart(server):
    run, restart = server
    target = run / "job/step-1/state.pt"

    def upload():
        if not unfinished(target):
            begin(target)
            restart()
            raise InfrastructureError("the server went away")
        target.write_bytes(b"whole")

    upload_with_retries(target, upload)
    abort_uploads(run)
    assert (unfinished(target), run.files()) == ([], [target])


def test_an_upload_that_succeeds_leaves_only_its_object(bucket):
    target = bucket / "state.pt"
    upload_with_retries(target, lambda: target.write_bytes(b"whole"))
    assert bucket.files() == [target]
