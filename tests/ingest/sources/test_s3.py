import dataclasses
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nighttrain.errors import InfrastructureError, InputError
from nighttrain.ingest.sources import Unreadable, s3_listing
from nighttrain.storage import Location
from tests.ingest.sources.samples import labels, scanned, write, write_parquet


@pytest.fixture
def failing_endpoint():
    """Makes a server that answers every request with one S3 error."""
    servers = []

    def start(status, code):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(f"<Error><Code>{code}</Code></Error>".encode())

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,), daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize("threads", [2, 32])
def test_every_key_is_listed_once(bucket, s3_client, monkeypatch, threads):
    monkeypatch.setattr(s3_listing, "_THREADS", threads)
    monkeypatch.setattr(s3_listing, "_PAGE_KEYS", 4)
    keys = [f"flat/{number:03}.jpg" for number in range(30)]
    keys += [f"hashed/{hashlib.sha1(bytes([number])).hexdigest()}" for number in range(20)]
    keys += ["flat/", "flat/01", "flat.jpg", "a b+%2F/é.jpg", "猫/1.jpg", "z/y/x/w/v/1.jpg"]
    for key in [*(f"data/{key}" for key in keys), "data.jpg", "data2/1.jpg"]:
        s3_client.put_object(Bucket=bucket.bucket, Key=key, Body=b"")
    assert sorted(s3_listing.all_keys(bucket / "data")) == sorted(keys)


def test_folder_markers_are_not_rows(bucket, s3_client):
    write(bucket, "a/1.jpg", "b/1.jpg", "b_$folder$")
    for key in "a/", "empty/", "odd.jpg/":
        s3_client.put_object(Bucket=bucket.bucket, Key=key, Body=b"")
    catalog = scanned(bucket)
    assert (labels(catalog), catalog.notes) == ({"train": {"a/1.jpg": "a", "b/1.jpg": "b"}}, [])


def test_a_missing_bucket_or_prefix_is_bad_input(bucket):
    with pytest.raises(InputError, match="no bucket nowhere"):
        scanned(Location(uri="s3://nowhere/data", endpoint=bucket.endpoint))
    with pytest.raises(InputError, match="data is empty"):
        scanned(bucket / "data")


def test_a_refusal_is_bad_input_or_an_unreadable_row(bucket, failing_endpoint):
    write(bucket, "a/1.jpg")
    catalog, endpoint = scanned(bucket), failing_endpoint(403, "AccessDenied")
    with pytest.raises(InputError, match="s3:ListBucket"):
        scanned(Location(uri=bucket.uri, endpoint=endpoint))
    source = dataclasses.replace(catalog.source, endpoint=endpoint)
    assert list(source.read(catalog.splits["train"])) == [Unreadable("permission denied")]


@pytest.mark.parametrize("layout", ["folders", "parquet"])
def test_an_outage_is_not_an_unreadable_row(bucket, failing_endpoint, layout):
    write(bucket, "a/1.jpg")
    write_parquet(bucket, "a.parquet", {"image": [b"a"], "label": [0]})
    catalog, endpoint = scanned(bucket, layout=layout), failing_endpoint(501, "NotImplemented")
    with pytest.raises(InfrastructureError, match="could not read"):
        list(dataclasses.replace(catalog.source, endpoint=endpoint).read(catalog.splits["train"]))
    with pytest.raises(InfrastructureError, match="could not list"):
        scanned(Location(uri=bucket.uri, endpoint=endpoint))
