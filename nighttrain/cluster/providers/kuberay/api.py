"""One namespace of the Kubernetes API, with a timeout on every call."""

import json
from collections.abc import Iterator
from typing import Any, Self

import httpx

from nighttrain.cluster.lease import Lease
from nighttrain.cluster.providers.kuberay.login import LoggedIn, Login, find_kubeconfig, log_in, log_in_again
from nighttrain.errors import InfrastructureError, InputError

TIMEOUT_S = 15
WATCH_S = 30
CLUSTER_LABEL = "nighttrain/cluster"
API_GROUPS = {"rayclusters": "ray.io", "jobs": "batch"}  # the others are in the core group

Object = dict[str, Any]


class Refused(InputError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Kubernetes:
    def __init__(self, login: Login, namespace: str) -> None:
        self.login, self.namespace = login, namespace
        self._transport = LoggedIn(login)
        self._client = self.client_at("")

    @classmethod
    def of(cls, lease: Lease) -> Self:
        """Never another API server than the lease's, on which its cluster would seem to be gone."""
        place = lease.place
        if lease.owner.is_here:
            login = log_in_again(place["kubeconfig"], place["context"])
        else:
            kubeconfig = find_kubeconfig()
            login = log_in(kubeconfig, place["context"] if kubeconfig else None)
        kubernetes = cls(login, place["namespace"])
        # A pod and a laptop know one API server by different addresses.
        if login.server == place["server"] or (place["uid"] and place["uid"] == kubernetes.namespace_uid()):
            return kubernetes
        raise InputError(f"it is on the Kubernetes API server {place['server']}, and not on {login.server}")

    def place(self) -> dict[str, str]:
        login = self.login
        return {
            "kubeconfig": login.kubeconfig,
            "context": login.context,
            "server": login.server,
            "namespace": self.namespace,
            "uid": self.namespace_uid(),
        }

    def namespace_uid(self) -> str:
        """Empty if we may not look."""
        try:
            return str(self._object("GET", f"/api/v1/namespaces/{self.namespace}")["metadata"]["uid"])
        except Refused:
            return ""

    def client_at(self, path: str) -> httpx.Client:
        base_url = self.login.server.rstrip("/") + path
        return httpx.Client(base_url=base_url, transport=self._transport, timeout=TIMEOUT_S, trust_env=False)

    def path(self, resource: str, *rest: str) -> str:
        root = f"/apis/{API_GROUPS[resource]}/v1" if resource in API_GROUPS else "/api/v1"
        return "/".join([root, "namespaces", self.namespace, resource, *rest])

    def create(self, resource: str, body: Object, dry_run: bool = False) -> Object:
        # Without Strict, a mistyped field is dropped with a warning.
        query = {"fieldValidation": "Strict", "fieldManager": "nighttrain"} | ({"dryRun": "All"} if dry_run else {})
        return self._object("POST", self.path(resource), json=body, params=query)

    def patch(self, resource: str, name: str, changes: Object) -> None:
        headers = {"Content-Type": "application/merge-patch+json"}
        self.call("PATCH", self.path(resource, name), content=json.dumps(changes), headers=headers)

    def delete(self, resource: str, found: Object) -> None:
        """That very object, and what it owns."""
        options = {"propagationPolicy": "Background", "preconditions": {"uid": found["metadata"]["uid"]}}
        try:
            self.call("DELETE", self.path(resource, name_of(found)), json=options)
        except Refused as error:
            if error.status != 404:
                raise

    def items(self, resource: str, **query: str) -> list[Object]:
        return list(self._object("GET", self.path(resource), params=query)["items"])

    def labelled(self, resource: str, cluster_id: str) -> list[Object]:
        return self.items(resource, labelSelector=f"{CLUSTER_LABEL}={cluster_id}")

    def watch(self, resource: str, cluster_id: str, since: str) -> Iterator[Object]:
        """The changes after that resource version, for a while. Without one it starts with the present state."""
        query = {"labelSelector": f"{CLUSTER_LABEL}={cluster_id}", "resourceVersion": since}
        query |= {"watch": "true", "timeoutSeconds": str(WATCH_S)}
        try:
            with self._client.stream("GET", self.path(resource), params=query, timeout=WATCH_S + TIMEOUT_S) as changes:
                yield from map(json.loads, changes.raise_for_status().iter_lines())
        except (httpx.HTTPError, ValueError) as error:
            raise InfrastructureError(f"could not watch {resource}: {error!r}") from error

    def may(self, verb: str, resource: str) -> bool:
        name, _, subresource = resource.partition("/")
        about = {"group": API_GROUPS.get(name, ""), "resource": name, "subresource": subresource}
        review = {"spec": {"resourceAttributes": {"namespace": self.namespace, "verb": verb, **about}}}
        answer = self._object("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", json=review)
        return bool(answer["status"]["allowed"])

    def call(self, method: str, path: str, **options: Any) -> httpx.Response:
        server = f"the Kubernetes API server {self.login.server}"
        try:
            response = self._client.request(method, path, **options)
        except httpx.HTTPError as error:
            raise InfrastructureError(f"{server} does not answer: {error!r}") from error
        if response.is_success:
            return response
        try:
            reason = response.json()["message"]
        except (ValueError, LookupError, TypeError):
            reason = response.text.strip()[:300]
        if response.status_code == 401:
            raise Refused(f"{server} does not accept the credentials: {reason}", 401)
        if response.is_server_error or response.status_code in (408, 429):
            raise InfrastructureError(f"{server} answered {response.status_code}: {reason}")
        raise Refused(reason, response.status_code)

    def _object(self, method: str, path: str, **options: Any) -> Object:
        try:
            return dict(self.call(method, path, **options).json())
        except ValueError:
            raise InfrastructureError(f"{self.login.server} is no Kubernetes API server: it gave no JSON") from None


def name_of(found: Object) -> str:
    return str(found["metadata"]["name"])


def condition(found: Object, kind: str) -> Object:
    """Empty if it has none of that type."""
    return next((one for one in found.get("status", {}).get("conditions", []) if one["type"] == kind), {})
