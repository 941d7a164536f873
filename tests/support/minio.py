import contextlib
import os
import shutil
import subprocess

import boto3
import httpx
import pytest

from tests.support.commands import wait_until

LOGIN = {"AWS_ACCESS_KEY_ID": "MINIOTESTS", "AWS_SECRET_ACCESS_KEY": "not-a-real-secret"}


@contextlib.contextmanager
def minio(folder, address):
    """Yields the endpoint of a server that has the bucket `night`."""
    if not shutil.which("minio"):
        pytest.skip("needs MinIO")
    endpoint, (user, password) = f"http://{address}", LOGIN.values()
    settings = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    command = ["minio", "server", "--quiet", "--address", address, "--certs-dir", folder / "certs", folder / "objects"]

    def is_ready():
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{endpoint}/minio/health/cluster", trust_env=False).is_success

    with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(is_ready, "MinIO to start", 60)
            client_of("s3", endpoint).create_bucket(Bucket="night")
            yield endpoint
        finally:
            server.kill()


def client_of(service, endpoint):
    user, password = LOGIN.values()
    return boto3.client(service, endpoint_url=endpoint, aws_access_key_id=user, aws_secret_access_key=password)
