"""A real etcd, API server, controller manager and scheduler, on loopback."""

import base64
import contextlib
import gzip
import json
import os
import shutil
import socket
import socketserver
import ssl
import subprocess
import threading
from pathlib import Path

import httpx
import pytest
import yaml

from nighttrain.cluster.loopback import LOOPBACK, free_ports
from tests.support.commands import wait_until
from tests.support.docs import ROOT

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "openssl")
CONTROLLERS = "endpoint,garbagecollector,job,resourcequota,serviceaccount,ttl-after-finished"
GROUPS = {"rayclusters": "ray.io", "jobs": "batch", "deployments": "apps"} | dict.fromkeys(
    ["roles", "rolebindings"], "rbac.authorization.k8s.io"
)


class ControlPlane:
    """Its calls are the administrator's."""

    def __init__(self, folder, port):
        self.folder, self.port, self.server = folder, port, f"https://{LOOPBACK}:{port}"
        self.certificate, self.key = folder / "admin.pem", folder / "admin.key"
        self.pod_ports = {}
        """For a pod's IP, the port on loopback that stands for it."""
        # One certificate is the authority, the server's and the administrator's.
        names = ["-subj", "/O=system:masters/CN=admin", "-addext", f"subjectAltName=IP:{LOOPBACK}"]
        files = ["-keyout", self.key, "-out", self.certificate]
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *files, *names]
        subprocess.run(command, check=True, capture_output=True)
        tls = ssl.create_default_context(cafile=self.certificate)
        tls.load_cert_chain(self.certificate, self.key)
        self.http = httpx.Client(base_url=self.server, verify=tls, trust_env=False, timeout=60)

    def call(self, method, namespace, what, body=None, allow=(), **query):
        """`what` is as in `pods/NAME/status`."""
        group = GROUPS.get(what.partition("/")[0])
        root = (f"/apis/{group}/v1" if group else "/api/v1") + (f"/namespaces/{namespace}" if namespace else "")
        headers = {"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"}
        content = body and json.dumps(body)
        response = self.http.request(method, f"{root}/{what}", content=content, headers=headers, params=query)
        assert response.is_success or response.status_code in allow, response.text
        return response.json()

    def items(self, namespace, resource, **query):
        return self.call("GET", namespace, resource, **query)["items"]

    def apply(self, namespace, documents, **query):
        for body in documents:
            self.call("POST", namespace, f"{body['kind'].lower()}s", body, fieldValidation="Strict", **query)

    def new_namespace(self, name):
        """Returns a token of the service account in the shipped RBAC file."""
        self.call("POST", None, "namespaces", {"metadata": {"name": name}})
        self.apply(name, yaml.safe_load_all((ROOT / "kubernetes/rbac.yaml").read_text()))
        wait_until(lambda: len(self.items(name, "serviceaccounts")) == 2, "the default service account", 60, 0.05)
        return self.call("POST", name, "serviceaccounts/nighttrain/token", {"spec": {}})["status"]["token"]

    def kubeconfig(self, path, user, namespace=None, server=None):
        authority = base64.b64encode(self.certificate.read_bytes()).decode()
        cluster = {"server": server or self.server, "certificate-authority-data": authority}
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
        }
        path.write_text(json.dumps(config))
        return path

    def is_ready(self):
        with contextlib.suppress(httpx.TransportError):
            return self.http.get("/readyz").is_success

    def install_crd(self):
        file = Path(__file__).with_name("crd.yaml")
        if folder := os.environ.get("NIGHTTRAIN_TEST_CRDS"):
            [file] = Path(folder).glob("ray.io_rayclusters.yaml*")
        text = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        crd = yaml.load(text, yaml.CSafeLoader)
        self.http.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", json=crd).raise_for_status()
        wait_until(lambda: self.http.get("/apis/ray.io/v1/rayclusters").is_success, "the CRD", 60)


class _PodNetwork(socketserver.StreamRequestHandler):
    """The API server reaches pods through this tunnel, as on GKE. So it never dials a pod's IP, which is made up."""

    def handle(self):
        host = self.rfile.readline().split()[1].decode().rpartition(":")[0]
        while self.rfile.readline().strip():
            pass
        with (
            contextlib.suppress(OSError, KeyError),
            socket.create_connection((LOOPBACK, self.server.ports[host])) as pod,
        ):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=_copy, args=[self.connection, pod], daemon=True).start()
            _copy(pod, self.connection)


def _copy(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


@contextlib.contextmanager
def control_plane(folder):
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}; conda-forge has them in kubernetes-server and etcd")
    port, etcd_port, peer_port = free_ports(3)
    plane, etcd, peer = ControlPlane(folder, port), f"http://{LOOPBACK}:{etcd_port}", f"http://{LOOPBACK}:{peer_port}"
    tunnel = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": str(folder / "pods")}}}
    egress = {"apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration"}
    (folder / "egress").write_text(
        json.dumps(egress | {"egressSelections": [{"name": "cluster", "connection": tunnel}]})
    )
    admin = plane.kubeconfig(
        folder / "admin", {"client-certificate": str(plane.certificate), "client-key": str(plane.key)}
    )

    with contextlib.ExitStack() as stack:

        def start(program, **options):
            flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
            log = stack.enter_context((folder / f"{program}.log").open("w"))
            process = stack.enter_context(subprocess.Popen([program, *flags], stdout=log, stderr=log, cwd=folder))
            stack.callback(process.kill)
            return process

        network = stack.enter_context(socketserver.ThreadingUnixStreamServer(str(folder / "pods"), _PodNetwork))
        network.daemon_threads, network.ports = True, plane.pod_ports
        threading.Thread(target=network.serve_forever, daemon=True).start()
        stack.callback(network.shutdown)
        start(
            "etcd",
            data_dir=folder / "etcd",
            listen_client_urls=etcd,
            advertise_client_urls=etcd,
            listen_peer_urls=peer,
            initial_advertise_peer_urls=peer,
            initial_cluster=f"default={peer}",
            unsafe_no_fsync="true",
        )
        server = start(
            "kube-apiserver",
            etcd_servers=etcd,
            bind_address=LOOPBACK,
            advertise_address=LOOPBACK,
            secure_port=port,
            endpoint_reconciler_type="none",
            service_cluster_ip_range="198.51.100.0/24",
            authorization_mode="RBAC",
            allow_privileged="true",
            disable_admission_plugins="TaintNodesByCondition",
            egress_selector_config_file=folder / "egress",
            tls_cert_file=plane.certificate,
            tls_private_key_file=plane.key,
            client_ca_file=plane.certificate,
            service_account_issuer=plane.server,
            service_account_key_file=plane.key,
            service_account_signing_key_file=plane.key,
        )
        wait_until(lambda: plane.is_ready() or server.poll() is not None, "the API server", 180)
        assert server.poll() is None, (folder / "kube-apiserver.log").read_text()[-3000:]
        plane.install_crd()  # first, or the garbage collector would learn of it only after half a minute
        quiet = {"kubeconfig": admin, "secure_port": 0, "leader_elect": "false"}
        start("kube-controller-manager", controllers=CONTROLLERS, **quiet)
        start("kube-scheduler", **quiet)
        room = {"cpu": "64", "memory": "512Gi", "pods": "200", "nvidia.com/gpu": "8"}
        node = {"metadata": {"name": "node-1"}, "status": {"capacity": room, "allocatable": room}}
        plane.call("POST", None, "nodes", node)
        yield plane
