"""Reading from a bucket that throttles, drops connections and goes down."""

import base64
import contextlib
import itertools
import socket
import threading
from collections import Counter

import boto3
import pyarrow as pa
import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import ReadOnlyCredentials

from nighttrain.common import s3, s3_http
from nighttrain.errors import InfrastructureError
from nighttrain.ingest import limits
from nighttrain.ingest.sources import Source, Unreadable, s3_reader
from nighttrain.ingest.sources.threads import ByteBudget
from nighttrain.ingest.sources.traffic import Meter
from tests.ingest.sources.samples import labels, scanned, write, write_parquet
from tests.support.certificates import private_ca
from tests.support.commands import wait_until
from tests.support.data import write_shard
from tests.support.fault_proxy import EXPIRED, INTERNAL_ERROR, RESET, SLOW_DOWN, fault_proxy
from tests.support.minio import LOGIN, client_of

NAMES = [f"{'ab'[row % 2]}/{row}.jpg" for row in range(40)]


@pytest.fixture(params=["files", "parquet", "tar", "tar.gz"])
def data(request, bucket):
    if request.param == "files":
        write(bucket, *NAMES)
    elif request.param == "parquet":
        columns = {"image": [name.encode() for name in NAMES], "label": [name[0] for name in NAMES]}
        write_parquet(bucket, "a.parquet", columns, row_group_size=8)
    else:
        rows = [{"__key__": name[:-4], "jpg": name.encode(), "cls": name[0].encode()} for name in NAMES]
        write_shard(bucket / f"0.{request.param}", rows)
    return bucket


def test_an_image_costs_one_request_and_many_are_in_flight(bucket, proxy):
    write(bucket, *NAMES)
    catalog, requests, meter = scanned(proxy.before(bucket)), Counter(), Meter()
    together = threading.Barrier(20, timeout=30)

    def count(request):
        requests[request.command, request.path] += 1
        together.wait()

    proxy.fault = count
    assert sorted(catalog.source.read(catalog.splits["train"], meter)) == sorted(map(str.encode, NAMES))
    assert requests == {("GET", f"/{bucket.path}/{name}"): 1 for name in NAMES}
    traffic = meter.take()
    assert (traffic.requests, traffic.retries, traffic.bytes) == (40, 0, len("".join(NAMES)))
    assert len(traffic.latencies_s) == 40


@pytest.mark.parametrize("fault", [SLOW_DOWN, INTERNAL_ERROR, EXPIRED, RESET])
def test_passing_faults_lose_no_row_and_are_counted(data, proxy, fault):
    catalog, meter, seen, refused = scanned(proxy.before(data)), Meter(), Counter(), []

    def twice_in_three(request):
        seen[key := (request.path, request.headers["Range"])] += 1
        if seen[key] % 3:
            refused.append(key)
            return fault
        return None

    proxy.fault = twice_in_three
    assert sorted(catalog.source.read(catalog.splits["train"], meter)) == sorted(map(str.encode, NAMES))
    traffic = meter.take()
    assert (traffic.requests, traffic.retries) == (seen.total(), len(refused))
    assert traffic.throttled == (len(refused) if fault == SLOW_DOWN else 0)
    assert (traffic.throttled_s > 0) == (fault == SLOW_DOWN)


def test_connections_that_the_server_has_closed_cost_one_retry_in_all(bucket, proxy):
    def remember(request):
        connections.add(request.connection)
        together.wait()

    write(bucket, *NAMES)
    connections, together, meter = set(), threading.Barrier(20, timeout=30), Meter()
    requests, proxy.fault = [s3_reader.Request(f"{bucket}/{name}") for name in NAMES], remember
    assert len(list(s3_reader.S3Reader(proxy.url).fetch_all(requests))) == 40
    proxy.fault = lambda request: None
    for connection in connections:
        connection.shutdown(socket.SHUT_RDWR)
    assert s3_reader.S3Reader(proxy.url, meter).fetch(requests[0]) == b"a/0.jpg"
    assert meter.take().retries <= 1


@pytest.mark.parametrize(
    "cut",
    [
        b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwho",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nwho\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Le",
        b"HTTP/1.0 200 OK\r\n\r\nwho",
        b"HTTP/1.1 503 Slow Down\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n2\r\nno\r\n0\r\n\r\n",
    ],
)
def test_an_answer_that_is_cut_short_is_fetched_again(cut):
    def serve():
        for answer in (cut, b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nwho\r\n2\r\nle\r\n0\r\n\r\n"):
            with server.accept()[0] as connection:
                connection.recv(65536)
                connection.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        reader = s3_reader.S3Reader(f"http://127.0.0.1:{server.getsockname()[1]}")
        assert reader.fetch(s3_reader.Request("s3://a/b")) == b"whole"


def test_https_goes_through_a_proxy_by_a_tunnel_with_its_login(bucket, s3_endpoint, tmp_path):
    def relay(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    def tunnel():
        with listener.accept()[0] as client, socket.create_connection(secure.server_address) as server:
            asked.append(client.recv(65536))
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=relay, args=(server, client), daemon=True).start()
            relay(client, server)

    write(bucket, "a")
    (certificate, context), asked = private_ca(tmp_path), []
    with fault_proxy(s3_endpoint, context) as secure, socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=tunnel, daemon=True).start()
        proxy = f"http://me:a%40b@127.0.0.1:{listener.getsockname()[1]}"
        client = s3_http.Bucket(bucket.bucket, "us-east-1", secure.url, proxy, str(certificate))
        with client.get("a", {}, s3.credentials()) as answer:
            assert answer.read() == b"a"
    assert asked[0].startswith(f"CONNECT 127.0.0.1:{secure.server_port} ".encode())
    assert b"Proxy-Authorization: Basic " + base64.b64encode(b"me:a@b") in asked[0]


def test_listing_and_indexing_outlast_throttling(data, proxy):
    answers = itertools.chain([SLOW_DOWN] * 4, itertools.cycle([None, None, None, SLOW_DOWN]))
    proxy.fault = lambda request: next(answers)
    assert labels(scanned(proxy.before(data))) == {"train": {name: name[0] for name in NAMES}}


@pytest.mark.parametrize("fault", [SLOW_DOWN, RESET, (403, "InvalidAccessKeyId", "")])
def test_a_lasting_fault_is_infrastructure_and_no_unreadable_row(data, proxy, fault, monkeypatch):
    monkeypatch.setattr(s3_reader, "GIVE_UP_S", 0)
    monkeypatch.setattr(s3_reader, "GIVE_UP_THROTTLED_S", 0)
    catalog = scanned(proxy.before(data))
    proxy.fault = lambda request: fault
    said = {SLOW_DOWN: "in 3 tries: S3 answered 503 SlowDown", RESET: "in 3 tries"}.get(fault, "403 InvalidAccessKeyId")
    with pytest.raises(InfrastructureError, match=f"could not read {data}.*{said}"):
        next(catalog.source.read(catalog.splits["train"]))


def test_a_missing_or_forbidden_object_makes_its_rows_unreadable(data, proxy):
    catalog = scanned(proxy.before(data))
    for fault, reason in {
        (404, "NoSuchKey", ""): "the file is missing",
        (403, "AccessDenied", ""): "permission denied",
    }.items():
        proxy.fault = lambda request, fault=fault: fault
        assert list(catalog.source.read(catalog.splits["train"])) == [Unreadable(reason)] * 40


def test_any_key_is_signed_as_a_server_that_checks_wants_it(enforcing, monkeypatch):
    for name, value in LOGIN.items():
        monkeypatch.setenv(name, value)
    keys = ["a b+c%2F=&?#~!'(*).jpg", "猫/é.jpg"]
    for key in keys:
        client_of("s3", enforcing).put_object(Bucket="night", Key=key, Body=key.encode())
    rows = pa.table({"path": [*(f"s3://night/{key}" for key in keys), "s3://night", "s3://a b/c"]})
    no_url = Unreadable("it is not the URL of an object")
    assert list(Source("s3://night", enforcing).read(rows)) == [*map(str.encode, keys), no_url, no_url]


@pytest.mark.parametrize(
    ("name", "region", "url"),
    [
        ("pets", "eu-west-3", "https://pets.s3.eu-west-3.amazonaws.com"),
        ("my.pets", "us-west-2", "https://s3.us-west-2.amazonaws.com/my.pets"),
        ("pets", "cn-north-1", "https://pets.s3.cn-north-1.amazonaws.com.cn"),
    ],
)
def test_a_bucket_on_aws_has_the_address_that_botocore_gives_it(name, region, url):
    client = boto3.client(
        "s3", region, config=Config(ignore_configured_endpoint_urls=True, s3={"addressing_style": "virtual"})
    )
    assert client.generate_presigned_url("get_object", {"Bucket": name, "Key": "k"}).startswith(f"{url}/k?")
    assert s3_http.Bucket(name, region, None, None, None)._url.geturl() == url


@pytest.mark.parametrize("token", [None, "a/b+c="])
def test_the_signature_is_botocores(token):
    credentials = ReadOnlyCredentials("KEY", "secret", token)
    ours = s3_http.signed("/a/b%20c", {"host": "localhost:9", "range": "bytes=1-2"}, credentials, "eu-west-3")
    request = AWSRequest("GET", "http://localhost:9/a/b%20c", {k: v for k, v in ours.items() if k != "authorization"})
    request.context["timestamp"], theirs = ours["x-amz-date"], S3SigV4Auth(credentials, "s3", "eu-west-3")
    theirs._inject_signature_to_request(
        request, theirs.signature(theirs.string_to_sign(request, theirs.canonical_request(request)), request)
    )
    assert ours["authorization"] == request.headers["Authorization"]
    assert ours.get("x-amz-security-token") == token


def test_a_consumer_that_pauses_is_not_buried_and_one_that_leaves_frees_the_threads(bucket, monkeypatch):
    monkeypatch.setattr(limits, "READ_AHEAD_BYTES", 3000)
    for name in NAMES:
        (bucket / name).write_bytes(bytes(1000))
    catalog, meter, before = scanned(bucket), Meter(), set(threading.enumerate())
    items = catalog.source.read(catalog.splits["train"], meter)
    assert next(items) == bytes(1000)
    assert meter.take().bytes <= 5000
    del items
    wait_until(
        lambda: not [one for one in set(threading.enumerate()) - before if "ThreadPool" in one.name], "threads", 30
    )


def test_room_goes_to_the_result_whose_turn_it_is():
    budget = ByteBudget(10)
    budget.reserve(1, 10)
    waiting = threading.Thread(target=budget.reserve, args=(2, 5))
    waiting.start()
    budget.reserve(0, 100)
    budget.release_next()
    waiting.join(0.2)
    assert waiting.is_alive()
    budget.release_next()
    waiting.join(30)
    assert not waiting.is_alive()
