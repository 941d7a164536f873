"""Stands in for the KubeRay operator and the kubelet in one namespace. Its pods are Ray nodes on this machine."""

import base64
import contextlib
import http.server
import itertools
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import uuid
from pathlib import Path

from nighttrain.cluster.files.pods import parse_quantity
from nighttrain.cluster.loopback import LOOPBACK, free_ports
from nighttrain.cluster.processes import MARKER, kill_marked
from nighttrain.cluster.providers.local.provider import TUNING

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_HOSTS = itertools.cycle(range(1, 255))


class Double:
    """Without `runs_ray`, a head is a server that only lists the running pods as nodes, as Ray's dashboard would."""

    def __init__(self, plane, namespace):
        self.plane, self.namespace = plane, namespace
        self.runs_ray = False
        self.is_admitting = True
        """Whether a cluster with a queue's label leaves its queue."""
        self.statuses = {}
        """For a group, the status that its pods get instead of running."""
        self.folder = Path(tempfile.mkdtemp(prefix="kr", dir="/tmp"))  # Ray's sockets need a short path
        self._started, self._ports, self._servers, self._ready = {}, {}, [], set()

    def call(self, method, what, body=None, **options):
        return self.plane.call(method, self.namespace, what, body, **options)

    def items(self, resource, **query):
        return self.plane.items(self.namespace, resource, **query)

    def pods(self, group):
        return self.items("pods", labelSelector=f"ray.io/group={group}")

    def event(self, about, reason, message):
        involved = {key: about["metadata"][key] for key in ("name", "namespace", "uid")}
        body = {
            "metadata": {"generateName": "event-"},
            "involvedObject": involved,
            "reason": reason,
            "message": message,
        }
        self.call("POST", "events", body)

    def end_pod(self, pod, status):
        """As the kubelet does. The operator then replaces it."""
        self.call("PATCH", f"pods/{pod['metadata']['name']}/status", {"status": status | {"phase": "Failed"}})

    @contextlib.contextmanager
    def running(self):
        done, errors = threading.Event(), []

        def loop():
            while not done.wait(0.5 if self.runs_ray else 0.1):
                try:
                    self._reconcile()
                except Exception as error:
                    errors.append(error)

        thread = threading.Thread(target=loop)
        thread.start()
        try:
            yield self
        finally:
            done.set()
            thread.join()
            kill_marked(f"{self.folder.name}/")
            for process in filter(None, self._started.values()):
                process.wait()
            for server in self._servers:
                server.shutdown()
                server.server_close()
            for resource in ("rayclusters", "pods"):
                self.call("DELETE", resource, gracePeriodSeconds=0)
            shutil.rmtree(self.folder, ignore_errors=True)
        assert not errors

    def _reconcile(self):
        pods = self.items("pods")
        clusters = {one["metadata"]["name"]: one for one in self.items("rayclusters")}
        for name, cluster in clusters.items():
            self._operate(cluster, [pod for pod in pods if pod["metadata"]["labels"]["ray.io/cluster"] == name])
        for pod in pods:
            name, cluster = pod["metadata"]["name"], clusters.get(pod["metadata"]["labels"]["ray.io/cluster"])
            if "deletionTimestamp" in pod["metadata"] or pod["status"]["phase"] == "Failed":
                kill_marked(f"{self.folder.name}/{name}/")
                self.call("DELETE", f"pods/{name}", gracePeriodSeconds=0, allow=[404])
            elif cluster and pod["spec"].get("nodeName") and name not in self._ready:
                self._run(pod, cluster)

    def _operate(self, cluster, pods):
        name, spec = cluster["metadata"]["name"], cluster["spec"]
        is_queued = QUEUE_LABEL in cluster["metadata"].get("labels", {}) and not self.is_admitting
        if is_queued != spec.get("suspend", False):
            self.call("PATCH", f"rayclusters/{name}", {"spec": {"suspend": is_queued}}, allow=[404])
        if is_queued:
            return
        owner = [{"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": name, "uid": cluster["metadata"]["uid"]}]
        if name not in self._ports:
            self._ports[name] = free_ports(4)
            ports = spec["headGroupSpec"]["template"]["spec"]["containers"][0].get("ports", [])
            service = {
                "clusterIP": "None",
                "selector": {"ray.io/cluster": name, "ray.io/node-type": "head"},
                "ports": [{"name": port["name"], "port": port["containerPort"]} for port in ports],
            }
            self.call(
                "POST",
                "services",
                {"metadata": {"name": f"{name}-head-svc", "ownerReferences": owner}, "spec": service},
            )
            status = {"head": {"serviceIP": LOOPBACK}, "endpoints": {"dashboard": str(self._ports[name][1])}}
            self.call("PATCH", f"rayclusters/{name}/status", {"status": status}, allow=[404])
        for group_name, group in _groups(cluster).items():
            have = [pod["metadata"]["name"] for pod in pods if pod["metadata"]["labels"]["ray.io/group"] == group_name]
            for pod in set(have) & set(group.get("scaleStrategy", {}).get("workersToDelete") or []):
                self.call("DELETE", f"pods/{pod}", allow=[404])
            for _ in range(group.get("replicas", 1) * group.get("numOfHosts", 1) - len(have)):
                kind, template = "head" if group_name == "headgroup" else "worker", group["template"]
                labels = {"ray.io/cluster": name, "ray.io/group": group_name, "ray.io/node-type": kind}
                metadata = {
                    "name": f"{name}-{group_name}-{uuid.uuid4().hex[:5]}",
                    "labels": template["metadata"]["labels"] | group.get("labels", {}) | labels,
                    "ownerReferences": owner,
                }
                made = self.call("POST", "pods", {"metadata": metadata, "spec": template["spec"]}, allow=[403])
                if made["kind"] == "Status":
                    failure = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreateWorkerPod"}
                    failure |= {
                        "message": made["message"],
                        "lastTransitionTime": cluster["metadata"]["creationTimestamp"],
                    }
                    self.call("PATCH", f"rayclusters/{name}/status", {"status": {"conditions": [failure]}}, allow=[404])

    def _run(self, pod, cluster):
        name, labels = pod["metadata"]["name"], pod["metadata"]["labels"]
        is_head, ports = labels["ray.io/node-type"] == "head", self._ports[labels["ray.io/cluster"]]
        if not (status := self.statuses.get(labels["ray.io/group"])):
            if name not in self._started:
                if not is_head and f"{labels['ray.io/cluster']} head" not in self._ready:
                    return  # as KubeRay's init container waits for the GCS
                secret = self.call("GET", f"secrets/{labels['ray.io/cluster']}", allow=[404])
                if "data" not in secret:
                    return
                assert cluster["spec"]["authOptions"] == {"mode": "token"}
                token = base64.b64decode(secret["data"]["auth_token"]).decode()
                start = self._start_ray if self.runs_ray else self._start_listing
                self._started[name] = start(pod, cluster, token)
            if self.runs_ray and "Ray runtime started" not in (log := (self.folder / f"{name}.log").read_text()):
                assert self._started[name].poll() is None, log
                return
            address = f"192.0.2.{next(_HOSTS)}"
            container = {"name": pod["spec"]["containers"][0]["name"], "imageID": "sha256:1", "state": {"running": {}}}
            ready = [{"type": "Ready", "status": "True"}]
            status = {"phase": "Running", "conditions": ready, "containerStatuses": [container]}
            status |= {"podIP": address, "podIPs": [{"ip": address}]}
            if is_head:
                self.plane.pod_ports[address] = ports[1]
                self._ready.add(f"{labels['ray.io/cluster']} head")
        self.call("PATCH", f"pods/{name}/status", {"status": status}, allow=[404])
        self._ready.add(name)

    def _start_listing(self, pod, cluster, token):
        double, name = self, cluster["metadata"]["name"]

        class Dashboard(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                pods = double.items(
                    "pods", labelSelector=f"ray.io/cluster={name}", fieldSelector="status.phase=Running"
                )
                nodes = [
                    {"state": "ALIVE", "is_head_node": labels["ray.io/node-type"] == "head", "labels": labels}
                    for labels in (one["metadata"]["labels"] for one in pods)
                ]
                self.send_response(200 if self.headers["X-Ray-Authorization"] == f"Bearer {token}" else 401)
                self.end_headers()
                self.wfile.write(json.dumps({"data": {"result": {"result": nodes}}}).encode())

            def log_message(self, *arguments):
                pass

        if pod["metadata"]["labels"]["ray.io/node-type"] == "head":
            self._servers.append(http.server.ThreadingHTTPServer((LOOPBACK, self._ports[name][1]), Dashboard))
            threading.Thread(target=self._servers[-1].serve_forever, args=[0.05], daemon=True).start()

    def _start_ray(self, pod, cluster, token):
        name, group_name = pod["metadata"]["name"], pod["metadata"]["labels"]["ray.io/group"]
        group, short = _groups(cluster)[group_name], name[-5:]
        gcs_port, dashboard_port, *metric_ports = self._ports[cluster["metadata"]["name"]]
        limits, given = pod["spec"]["containers"][0]["resources"]["limits"], group["rayStartParams"]
        bootstrap = self.folder / "ray_bootstrap_config.yaml"
        bootstrap.write_text("max_workers: 0")  # or the head would probe cloud metadata
        parameters = {
            "node_ip_address": LOOPBACK,
            "node_name": name,
            "num_cpus": math.ceil(parse_quantity(given.get("num-cpus", limits["cpu"]))),
            "num_gpus": int(given.get("num-gpus", limits.get("nvidia.com/gpu", 0))),
            "memory": int(parse_quantity(limits["memory"])),
            "object_store_memory": 400 << 20,
            "labels": group.get("labels", {}),
            "temp_dir": str(self.folder),
            "raylet_socket_name": str(self.folder / f"{short}.raylet"),
            "plasma_store_socket_name": str(self.folder / f"{short}.plasma"),
            "runtime_env_dir_name": f"runtime-{short}",
            **dict.fromkeys(["min_worker_port", "max_worker_port", "dashboard_agent_listen_port"], 0),
        }
        head = {"gcs_server_port": gcs_port, "dashboard_port": dashboard_port, "dashboard_host": LOOPBACK}
        head |= {"include_dashboard": True, "no_monitor": True, "autoscaling_config": str(bootstrap)}
        is_head, autoscales = group_name == "headgroup", cluster["spec"].get("enableInTreeAutoscaling")
        parameters |= head if is_head else {"gcs_address": f"{LOOPBACK}:{gcs_port}", "include_log_monitor": False}
        environment = {
            **os.environ,
            **TUNING,
            **dict.fromkeys(["HOME", "TMPDIR"], str(self.folder)),
            MARKER: f"{self.folder.name}/{name}/",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": "",
            "SPT_NOENV": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "AUTOSCALER_METRIC_PORT": str(metric_ports[0]),
            "DASHBOARD_METRIC_PORT": str(metric_ports[1]),
            # What KubeRay sets.
            "RAY_ADDRESS": f"{LOOPBACK}:{gcs_port}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": token,
            "RAY_CLOUD_INSTANCE_ID": name,
            "RAY_NODE_TYPE_NAME": group_name,
            "RAY_enable_autoscaler_v2": "1" if autoscales else "0",
        }
        if is_head and autoscales:
            self._started[f"{name}-autoscaler"] = self._start_autoscaler(name, cluster, environment)
        command = [sys.executable, "-P", Path(__file__).with_name("ray_node.py"), json.dumps(parameters)]
        return self._start(name, command, environment)

    def _start_autoscaler(self, head, cluster, environment):
        """Ray's own, which changes the RayCluster through the API server."""
        access = {
            "KUBERNETES_SERVICE_HOST": LOOPBACK,
            "KUBERNETES_SERVICE_PORT_HTTPS": str(self.plane.port),
            "RAY_HEAD_POD_NAME": head,
            "RAY_KUBERAY_CA_CERT_PATH": str(self.plane.certificate),
            "RAY_KUBERAY_CLIENT_CERT_PATH": str(self.plane.certificate),
            "RAY_KUBERAY_CLIENT_KEY_PATH": str(self.plane.key),
        }
        module = "ray.autoscaler._private.kuberay.run_autoscaler"
        script = f"import sys, {module} as main; main.run_kuberay_autoscaler(*sys.argv[1:])"
        arguments = [cluster["metadata"]["name"], self.namespace, environment["RAY_ADDRESS"]]
        return self._start(f"{head}-autoscaler", [sys.executable, "-c", script, *arguments], environment | access)

    def _start(self, name, command, environment):
        with (self.folder / f"{name}.log").open("w") as log:
            return subprocess.Popen(command, env=environment, cwd=self.folder, stdout=log, stderr=log)


def _groups(cluster):
    workers = {group["groupName"]: group for group in cluster["spec"].get("workerGroupSpecs", [])}
    return {"headgroup": cluster["spec"]["headGroupSpec"], **workers}
