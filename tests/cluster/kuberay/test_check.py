"""What is refused before a pod is started, by a real API server that enforces the shipped Role."""

import base64
import json
import sys
import tempfile

import pytest
import yaml

from nighttrain.cluster.loopback import free_ports
from nighttrain.cluster.providers.kuberay import login
from nighttrain.cluster.providers.kuberay.api import Kubernetes
from nighttrain.errors import InfrastructureError, InputError, Unreachable
from tests.cluster.kuberay.clusters import group, ray_cluster, small
from tests.support.commands import nighttrain, sets, wait_until
from tests.support.docs import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("token")]


def test_the_shipped_cluster_passes_and_nothing_is_created(plane, namespace, tmp_path):
    settings = {
        "cluster.provider": "kuberay",
        "cluster.file": ROOT / "kubernetes/raycluster.yaml",
        "kuberay.image": "team/nighttrain:1",
        "cluster.shared_folders": f"[{tmp_path}]",
        "storage.uri": tmp_path / "storage",
    }
    done = nighttrain("check", "ingest/autoscaling", *sets(settings), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for line in (
        "trainers (train): 2 × (8 CPU, 1 L4)",
        "data (data): 0–4 × (16 CPU)",
        f"namespace {namespace} of test",
    ):
        assert line in done.stdout
    assert [plane.items(namespace, kind) for kind in ("rayclusters", "jobs", "pods", "secrets")] == [[]] * 4


@pytest.mark.parametrize(
    ("cluster", "expected"),
    [
        (small(spec={"colour": "red"}), r'the RayCluster: .*unknown field "spec.workerGroupSpecs\[0\].colour"'),
        (small(nodeSelektor={}), "unknown field .*nodeSelektor"),
        (small(serviceAccountName="nobody"), 'the pods of the group trainers: .*serviceaccount "nobody" not found'),
        (small(nodeSelector={"gpu": "${GPU_TYPE}"}), "Invalid value.*envsubst"),
        (small(priorityClassName="urgent"), "no PriorityClass with name urgent"),
        (small(container={"volumeMounts": [{"name": "data", "mountPath": "/data"}]}), 'Not found: "data"'),
        (small(spec={"labels": {"team": "x" * 64}}), "must be no more than 63"),
    ],
)
def test_the_api_server_gives_its_reason(plan_of, cluster, expected):
    with pytest.raises(InputError, match=f"Kubernetes refuses .*{expected}"):
        plan_of(cluster)


def test_pod_security_is_asked(plane, namespace, plan_of):
    labels = {"pod-security.kubernetes.io/enforce": "baseline"}
    plane.call("PATCH", None, f"namespaces/{namespace}", {"metadata": {"labels": labels}})
    wait_until(lambda: "violates PodSecurity" in refusal(plan_of, small(hostIPC=True)), "the label to count", 30)
    assert plan_of(small()).layout.trainers == 2


def refusal(plan_of, *documents, **settings):
    try:
        plan_of(*documents, **settings)
    except InputError as error:
        return str(error)
    return ""


def test_a_missing_permission_is_named(plane, namespace, plan_of):
    rules = plane.call("GET", namespace, "roles/nighttrain")["rules"]
    rules[0]["verbs"].remove("delete")
    plane.call("PATCH", namespace, "roles/nighttrain", {"rules": rules})
    message = wait_until(lambda: refusal(plan_of, small()), "the Role to change", 30)
    assert "does not permit us to delete rayclusters. " in message


def test_a_missing_namespace_is_named(plane, plan_of, monkeypatch):
    assert "nowhere of https://127.0.0.1" in refusal(plan_of, small(), namespace="nowhere")
    assert "does not exist, or gives us" in refusal(plan_of, ray_cluster(metadata={"namespace": "nowhere"}))
    monkeypatch.setenv("KUBECONFIG", str(plane.folder / "admin"))
    assert "has no namespace nowhere" in refusal(plan_of, small(), namespace="nowhere")


def test_a_missing_crd_is_named(plan_of, monkeypatch):
    call = Kubernetes.call
    monkeypatch.setattr(Kubernetes, "call", lambda self, method, path: call(self, method, path.replace("ray", "no")))
    assert "Install KubeRay 1.5.1 or later" in refusal(plan_of, small())


def test_a_quota_refuses_what_can_never_fit_and_notes_the_rest(plane, namespace, plan_of):
    hard = {"requests.nvidia.com/gpu": "2", "limits.memory": "10Gi"}
    plane.call("POST", namespace, "resourcequotas", {"metadata": {"name": "team"}, "spec": {"hard": hard}})

    def used():
        return plane.call("GET", namespace, "resourcequotas/team")["status"].get("used", {})

    wait_until(used, "the quota to be counted", 60)
    for trainers in (group("gpu", 2, gpus=2), group("gpu", gpus=4), group("gpu", 0, 4, gpus=1)):
        message = refusal(plan_of, ray_cluster(trainers, enableInTreeAutoscaling=True))
        assert "ResourceQuota team allows 2 of requests.nvidia.com/gpu, and the cluster needs 4" in message
    growing = ray_cluster(group("gpu", gpus=2), group("data", 0, 4), enableInTreeAutoscaling=True)
    assert "10Gi of limits.memory, so not every group can reach its maximum" in plan_of(growing).notes[-1]

    theirs = group("theirs", gpus=1, nodeSelector={"no": "node"})["template"] | {"metadata": {"name": "theirs"}}
    plane.call("POST", namespace, "pods", theirs)
    wait_until(lambda: used()["requests.nvidia.com/gpu"] == "1", "their pod to be counted", 60)
    assert "of which 1 is in use. The cluster needs 2." in plan_of(small()).notes[-1]


def test_a_quota_that_allows_no_job_is_refused(plane, namespace, plan_of):
    quota = {"metadata": {"name": "team"}, "spec": {"hard": {"count/jobs.batch": "0"}}}
    plane.call("POST", namespace, "resourcequotas", quota)
    wait_until(lambda: plane.call("GET", namespace, "resourcequotas/team")["status"].get("used"), "the quota", 60)
    assert "exceeded quota: team" in refusal(plan_of, small())


def test_a_server_that_is_down_or_refuses_the_token_is_told_apart(plane, plan_of, tmp_path):
    plane.kubeconfig(tmp_path / "kubeconfig", {"token": "expired-long-ago"})
    assert "does not accept the credentials" in refusal(plan_of, small())
    plane.kubeconfig(tmp_path / "kubeconfig", {"token": "any"}, server=f"https://127.0.0.1:{free_ports(1)[0]}")
    with pytest.raises(Unreachable, match="does not answer"):
        plan_of(small())


def plugin(script):
    return {
        "exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": ["-c", script]}
    }


def test_an_exec_plugin_is_asked_again_once_its_token_has_expired(plane, namespace, token, plan_of, tmp_path):
    (tmp_path / "tokens").write_text(json.dumps([token, "expired-long-ago"]))
    script = (
        f"import json, pathlib; file = pathlib.Path({str(tmp_path / 'tokens')!r}); left = json.loads(file.read_text());"
        "print(json.dumps({'status': {'token': left.pop()}})); file.write_text(json.dumps(left))"
    )
    plane.kubeconfig(tmp_path / "kubeconfig", plugin(script), namespace)
    assert plan_of(small()).place["namespace"] == namespace
    assert (tmp_path / "tokens").read_text() == "[]"

    (tmp_path / "tokens").write_text(json.dumps(["expired-long-ago"]))  # so that the plugin fails when asked again
    with pytest.raises(InfrastructureError, match="Could not log in"):
        Kubernetes(login.log_in(str(tmp_path / "kubeconfig"), None), namespace).items("pods")


def test_a_plugin_that_fails_or_hangs_is_named(plane, plan_of, tmp_path, monkeypatch):
    plane.kubeconfig(tmp_path / "kubeconfig", plugin("raise SystemExit('Your session has expired')"))
    assert "Your session has expired" in refusal(plan_of, small())
    monkeypatch.setattr(login, "LOGIN_S", 0.5)
    plane.kubeconfig(tmp_path / "kubeconfig", plugin("import time; time.sleep(3600)"))
    assert "gave no credentials within 0.5 s" in refusal(plan_of, small())


def test_an_inline_key_works_and_leaves_no_copy(plane, namespace, plan_of, tmp_path, monkeypatch):
    files = {"client-certificate-data": plane.certificate, "client-key-data": plane.key}
    user = {key: base64.b64encode(file.read_bytes()).decode() for key, file in files.items()}
    plane.kubeconfig(tmp_path / "kubeconfig", user, namespace)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    assert plan_of(small()).place["server"] == plane.server
    assert list((tmp_path / "tmp").iterdir()) == []


def test_a_context_is_found_among_several_files(plane, namespace, plan_of, tmp_path, monkeypatch):
    first = {"current-context": "", "clusters": [], "users": [], "contexts": []}
    (tmp_path / "first").write_text(json.dumps(first))
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/first:{tmp_path}/missing:{tmp_path}/kubeconfig")
    assert plan_of(small(), context="test").place["namespace"] == namespace
    assert "no current context. Set kuberay.context" in refusal(plan_of, small())
    assert "Context prod not found" in refusal(plan_of, small(), context="prod")


def test_the_manifest_for_serve_passes_the_strictest_pod_security(plane, namespace):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    plane.call("PATCH", None, f"namespaces/{namespace}", {"metadata": {"labels": labels}})
    claim, deployment = yaml.safe_load_all((ROOT / "kubernetes/serve.yaml").read_text())
    plane.apply(namespace, [claim, deployment], dryRun="All")
    pod = deployment["spec"]["template"] | {"metadata": {"name": "serve"}}
    assert plane.call("POST", namespace, "pods", pod, dryRun="All")["spec"]["serviceAccountName"] == "nighttrain"
