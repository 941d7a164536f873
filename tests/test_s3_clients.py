"""Every way in which nighttrain uses S3 has the same credentials, region, endpoint, proxy and CA bundle."""

import json
import re
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from nighttrain.cluster.jobs.node_checks import use_storage
from nighttrain.cluster.jobs.train_storage import filesystem_for_train
from nighttrain.common import s3
from nighttrain.configs.describe import describe_plan
from nighttrain.configs.loader import Request
from nighttrain.configs.plan import make_plan
from nighttrain.errors import InfrastructureError, InputError
from nighttrain.ingest.sources import s3_listing, s3_reader
from nighttrain.ingest.sources.s3_reader import S3Reader
from nighttrain.storage import Location
from nighttrain.train.checkpoints.transfer import read_file, write_file
from nighttrain.train.checkpoints.uploads import abort_uploads
from tests.support.certificates import private_ca
from tests.support.fault_proxy import fault_proxy
from tests.support.minio import client_of

MANUAL = Path(__file__).parents[1] / "docs/aws.md"


def use_every_client(folder, trains=None):
    (folder / "small").write_bytes(b"x")
    entry = write_file(folder / "large", lambda file: file.write(b"y"))
    assert read_file(folder / "large") == entry
    with (trains or filesystem_for_train(folder)).open_input_stream((folder / "small").path) as file:
        assert file.read() == b"x"
    assert S3Reader(folder.endpoint).fetch(s3_reader.Request((folder / "small").uri)) == b"x"
    with s3_listing._client(folder) as client:
        assert client.list_objects_v2(Bucket=folder.bucket, Prefix=f"{folder.key}/large")["KeyCount"] == 1


@pytest.fixture(autouse=True)
def _fresh_clients():
    yield
    for cached in (s3._session, s3._client, s3._filesystem, s3.region_of):
        cached.cache_clear()


@pytest.fixture
def profile(tmp_path, monkeypatch):
    def write(text):
        (tmp_path / "config").write_text(f"[profile team]\n{text}")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        monkeypatch.setenv("AWS_PROFILE", "team")

    return write


def signers_at(proxy):
    seen = set()
    proxy.fault = lambda request: seen.add(re.search(r"=(\w+)/\d+/([\w-]+)", request.headers["Authorization"]).groups())
    return seen


def test_a_profile_gives_the_endpoint_and_region_and_credentials_that_expire_are_renewed(
    bucket, proxy, profile, tmp_path
):
    def log_in(key):
        expiry = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()
        given = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": "s", "SessionToken": "t", "Expiration": expiry}
        (tmp_path / "login").write_text(json.dumps(given))

    profile(f"region = eu-west-3\nendpoint_url = {proxy.url}\ncredential_process = cat {tmp_path}/login")
    folder, signers = Location(uri=f"{bucket.uri}/a"), signers_at(proxy)
    trains = filesystem_for_train(folder)
    for key in ("FIRST", "SECOND"):
        log_in(key)
        signers.clear()
        use_every_client(folder, trains)
        assert signers == {(key, "eu-west-3")}


def test_an_sso_profile_works_from_its_cached_login(bucket, proxy, profile, tmp_path, monkeypatch):
    profile("sso_session = ours\nsso_account_id = 1\nsso_role_name = r\nregion = us-east-1\n")
    with (tmp_path / "config").open("a") as config:
        config.write("[sso-session ours]\nsso_start_url = https://127.0.0.1/start\nsso_region = us-east-1\n")
    expiry = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    role = {"AccessKeyId": "FROMSSO", "SecretAccessKey": "s", "SessionToken": "t", "Expiration": expiry}
    monkeypatch.setenv("AWS_ENDPOINT_URL_SSO", "http://127.0.0.1:9")
    monkeypatch.setattr("botocore.credentials.SSOCredentialFetcher._get_credentials", lambda _: {"Credentials": role})
    signers = signers_at(proxy)
    use_every_client(proxy.before(bucket / "a"))
    assert signers == {("FROMSSO", "us-east-1")}


def test_a_login_that_has_ended_is_named(bucket, profile):
    profile(f"credential_process = {sys.executable} -c 'exit(\"log in again\")'")
    with pytest.raises(InfrastructureError, match=r"no valid AWS credentials.*log in again"):
        (bucket / "a").read_bytes()


def test_the_proxy_is_used_unless_the_endpoint_is_exempt(bucket, proxy, monkeypatch):
    def as_a_forward_proxy(request):
        request.path = request.path.removeprefix(unreachable)

    unreachable, proxy.fault = "http://127.0.0.2:9", as_a_forward_proxy
    monkeypatch.setenv("http_proxy", proxy.url)
    use_every_client(Location(uri=f"{bucket.uri}/a", endpoint=unreachable))
    proxy.fault = pytest.fail
    use_every_client(bucket / "b")


@pytest.mark.parametrize("variable", ["AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"])
def test_a_private_ca_is_trusted(bucket, s3_endpoint, tmp_path, monkeypatch, variable):
    certificate, context = private_ca(tmp_path)
    monkeypatch.setenv(variable, str(certificate))
    s3._session.cache_clear()
    with fault_proxy(s3_endpoint, context) as proxy:
        use_every_client(proxy.before(bucket / "a"))


def test_train_asks_for_nothing_above_the_prefix(bucket, proxy):
    from ray.train.v2._internal.execution.storage import StorageContext

    folder, requests = proxy.before(bucket / "team/nighttrain/runs/1"), []
    proxy.fault = lambda request: requests.append((request.command, request.path))
    StorageContext(folder.path, "train", filesystem_for_train(folder))
    assert any(method == "PUT" for method, _ in requests)
    assert all("team/nighttrain/runs/1/" in path.replace("%2F", "/") for _, path in requests), requests


def test_a_bucket_that_keeps_versions_is_named_until_a_rule_expires_them(bucket, s3_client, tmp_path):
    def described():
        place = {"storage.uri": f"{bucket.uri}/night", "storage.endpoint": bucket.endpoint}
        return "\n".join(describe_plan(make_plan(Request("p2p/signal", tmp_path, overrides=place))))

    def expire(prefix):
        rule = {"Status": "Enabled", "Filter": {"Prefix": prefix}, "NoncurrentVersionExpiration": {"NoncurrentDays": 1}}
        s3_client.put_bucket_lifecycle_configuration(Bucket=bucket.bucket, LifecycleConfiguration={"Rules": [rule]})

    assert "frees nothing" not in described()
    s3_client.put_bucket_versioning(Bucket=bucket.bucket, VersioningConfiguration={"Status": "Enabled"})
    expire("other/")
    assert "frees nothing" in described()
    expire("night/")
    assert "frees nothing" not in described()


def test_a_directory_bucket_is_refused(tmp_path):
    with pytest.raises(InputError, match="directory bucket"):
        make_plan(Request("p2p/signal", tmp_path, overrides={"storage.uri": "s3://fast--usw2-az1--x-s3/night"}))


def test_a_node_without_the_shared_folder_makes_nothing_there(tmp_path):
    answer = use_storage(Location(uri=f"{tmp_path}/mount/probe"), None)
    assert (answer.kind, "is that mounted" in answer.problem, list(tmp_path.iterdir())) == ("input", True, [])


@pytest.mark.parametrize("lacking", [None, "s3:GetObject", "s3:PutObject", "s3:DeleteObject"])
def test_the_manuals_policy_is_enough_and_a_node_names_what_it_lacks(enforcing, monkeypatch, caplog, lacking):
    policy = json.loads(re.findall(r"(?s)```json\n(.*?)```", MANUAL.read_text())[1].replace("my-bucket", "night"))
    for statement in policy["Statement"]:
        statement["Action"] = [action for action in statement["Action"] if action != lacking]
    policy["Statement"] = [statement for statement in policy["Statement"] if statement["Action"]]
    client_of("s3", enforcing).put_object(Bucket="night", Key="nighttrain/probes/probe")
    role = {"RoleArn": "arn:aws:iam::0:role/worker", "RoleSessionName": "worker", "Policy": json.dumps(policy)}
    given = client_of("sts", enforcing).assume_role(**role)["Credentials"]
    for name, key in {"ACCESS_KEY_ID": "AccessKeyId", "SECRET_ACCESS_KEY": "SecretAccessKey"}.items():
        monkeypatch.setenv(f"AWS_{name}", given[key])
    monkeypatch.setenv("AWS_SESSION_TOKEN", given["SessionToken"])

    storage = Location(uri="s3://night/nighttrain", endpoint=enforcing)
    problem = use_storage(storage / "probes/probe", None).problem
    if lacking:
        assert problem.endswith(f"its credentials lack {lacking}")
        return
    use_every_client(storage / "runs/1")
    storage.s3_client.create_multipart_upload(Bucket="night", Key="nighttrain/runs/1/unfinished")
    abort_uploads(storage / "runs/1")
    (storage / "runs/1").delete_folder()
    assert (problem, caplog.text, (storage / "runs/1").files()) == ("", "", [])
    with pytest.raises(InfrastructureError, match="ACCESS_DENIED"):
        Location(uri="s3://night/other", endpoint=enforcing).write_bytes(b"")
