"""A bucket some way off: MinIO behind a proxy that delays every request, and answers some with SlowDown.

The proxy shares the cores with what is measured, so it splices the answers through, which needs Linux.
"""

import contextlib
import fcntl
import multiprocessing
import os
import random
import secrets
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import boto3
import httpx

from nighttrain.cluster.loopback import LOOPBACK, free_ports

BUCKET = "benchmark"
DELAY_S = 0.03
PIPE_BYTES = 1 << 20
_SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"


@contextlib.contextmanager
def minio(program: str = "minio") -> Iterator[str]:
    """Yields the endpoint of a server that has BUCKET. This process and its children get its credentials."""
    address = f"{LOOPBACK}:{free_ports(1)[0]}"
    user, password, endpoint = "benchmark", secrets.token_hex(16), f"http://{address}"
    os.environ.update(AWS_ACCESS_KEY_ID=user, AWS_SECRET_ACCESS_KEY=password, AWS_ENDPOINT_URL=endpoint)
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_DEFAULT_REGION="us-east-1")
    os.environ.update(MINIO_ROOT_USER=user, MINIO_ROOT_PASSWORD=password, MINIO_UPDATE="off", MINIO_BROWSER="off")
    os.environ.pop("AWS_SESSION_TOKEN", None)
    with tempfile.TemporaryDirectory() as folder:
        command = [program, "server", folder, "--quiet", "--address", address]
        server = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        try:
            for _ in range(300):
                with contextlib.suppress(httpx.TransportError):
                    if httpx.get(f"{endpoint}/minio/health/cluster", trust_env=False).is_success:
                        break
                time.sleep(0.1)
            boto3.client("s3").create_bucket(Bucket=BUCKET)
            yield endpoint
        finally:
            server.kill()
            server.wait()


def upload(folder: Path, prefix: str) -> str:
    client, files = boto3.client("s3"), [file for file in folder.rglob("*") if file.is_file()]
    with ThreadPoolExecutor(8) as pool:
        keys = [f"{prefix}/{file.relative_to(folder)}" for file in files]
        list(pool.map(lambda file, key: client.put_object(Bucket=BUCKET, Key=key, Body=file.read_bytes()), files, keys))
    return f"s3://{BUCKET}/{prefix}"


@contextlib.contextmanager
def far_away(endpoint: str, throttled: float = 0) -> Iterator[str]:
    """Yields the proxy's endpoint. `throttled` is the share of requests that it refuses. Requests may have no body."""
    with socket.create_server((LOOPBACK, 0), backlog=1024) as listener:
        arguments = (listener, urlsplit(endpoint).port, throttled)
        proxy = multiprocessing.get_context("spawn").Process(target=_serve, args=arguments, daemon=True)
        proxy.start()
        try:
            yield f"http://{LOOPBACK}:{listener.getsockname()[1]}"
        finally:
            proxy.kill()


def _serve(listener: socket.socket, port: int, throttled: float) -> None:
    while True:
        client, _ = listener.accept()
        server = socket.create_connection((LOOPBACK, port))
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=_pass_requests, args=(client, server, throttled), daemon=True).start()
        threading.Thread(target=_pass_answers, args=(server, client), daemon=True).start()


def _pass_requests(client: socket.socket, server: socket.socket, throttled: float) -> None:
    request = b""
    with contextlib.suppress(OSError):
        while part := client.recv(65536):
            if (request := request + part).endswith(b"\r\n\r\n"):
                time.sleep(DELAY_S)
                if random.random() < throttled:
                    head = b"HTTP/1.1 503 Slow Down\r\nContent-Length: %d\r\n\r\n" % len(_SLOW_DOWN)
                    client.sendall(head if request.startswith(b"HEAD") else head + _SLOW_DOWN)
                else:
                    server.sendall(request)
                request = b""
    with contextlib.suppress(OSError):
        server.shutdown(socket.SHUT_RDWR)


def _pass_answers(server: socket.socket, client: socket.socket) -> None:
    reader, writer = os.pipe()
    with contextlib.suppress(PermissionError):  # a user may have only so much room in pipes
        fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    with server, client, contextlib.suppress(OSError):
        while size := os.splice(server.fileno(), writer, PIPE_BYTES):
            while size:
                size -= os.splice(reader, client.fileno(), size)
        client.shutdown(socket.SHUT_RDWR)
    os.close(reader)
    os.close(writer)
