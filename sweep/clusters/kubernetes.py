"""A DaskCluster resource for dask-kubernetes' operator, made and reached with `kubectl`.

Its KubeCluster class cannot be used: that speaks to the scheduler without TLS.
"""

import json
import re
import subprocess
import time
from contextlib import suppress
from typing import Any

from sweep.clusters import profiles
from sweep.clusters.connection import connect
from sweep.clusters.managers import Manager, call
from sweep.errors import ClusterError

_PORT, _DASHBOARD_PORT = 8786, 8787
_START_SECONDS = 600
#: The user and group of cluster/Dockerfile.
_USER = 1000


def resources(profile: profiles.Kubernetes, name: str, certificate: str) -> list[dict[str, Any]]:
    """A Secret with the cluster's key, and the DaskCluster that mounts it."""

    def pod(role: str, arguments: list[str], memory: int, **more: Any) -> dict[str, Any]:
        container = {
            "name": role,
            "image": profile.image,
            "command": ["sweep", "cluster", role, *arguments, "--certificate=/tls/cluster.pem"],
            "resources": {"requests": {"cpu": "1"}, "limits": {"memory": str(memory)}},
            "volumeMounts": [{"name": "tls", "mountPath": "/tls", "readOnly": True}],
            "envFrom": [{"secretRef": {"name": profile.secret}}] if profile.secret else [],
            **more,
        }
        return {
            "containers": [container],
            "serviceAccountName": profile.service_account or "default",
            "securityContext": {"runAsUser": _USER, "runAsNonRoot": True, "fsGroup": _USER},
            "volumes": [{"name": "tls", "secret": {"secretName": name, "defaultMode": 0o440}}],
        }

    address = f"tls://{name}-scheduler.{profile.namespace}.svc:{_PORT}"
    worker = [address, "--nthreads=1", f"--memory-limit={profile.memory}"]
    scheduler = pod(
        "scheduler",
        ["--host=0.0.0.0", f"--port={_PORT}", f"--dashboard=127.0.0.1:{_DASHBOARD_PORT}"],
        4_000_000_000,
        ports=[{"name": "tcp-comm", "containerPort": _PORT, "protocol": "TCP"}],
        readinessProbe={"tcpSocket": {"port": "tcp-comm"}},
    )
    service = {
        "type": "ClusterIP",
        "selector": {"dask.org/cluster-name": name, "dask.org/component": "scheduler"},
        "ports": [{"name": "tcp-comm", "protocol": "TCP", "port": _PORT, "targetPort": "tcp-comm"}],
    }
    metadata = {"name": name, "namespace": profile.namespace}
    return [
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": metadata,
            "stringData": {"cluster.pem": certificate},
        },
        {
            "apiVersion": "kubernetes.dask.org/v1",
            "kind": "DaskCluster",
            "metadata": metadata,
            "spec": {
                "scheduler": {"spec": scheduler, "service": service},
                "worker": {
                    "replicas": profile.workers,
                    "spec": pod("worker", worker, profile.memory),
                },
            },
        },
    ]


class Kubernetes(Manager[profiles.Kubernetes]):
    def start(self) -> None:
        name = self.directory.name
        items = resources(self.profile, name, self.directory.certificate.read_text())
        # `kubectl apply` would copy the key into an annotation.
        listed = {"apiVersion": "v1", "kind": "List", "items": items}
        call(*self._kubectl, "create", "--filename=-", feed=json.dumps(listed))
        deadline = time.monotonic() + _START_SECONDS
        selector = f"--selector=dask.org/cluster-name={name},dask.org/component=scheduler"
        ready = "--output=jsonpath={.items[*].status.readyReplicas}"
        while call(*self._kubectl, "get", "deployments", selector, ready).strip() != "1":
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"the scheduler's pod was not ready in {_START_SECONDS // 60} minutes. Check "
                    f"that Dask's operator runs, and that {self.profile.image} can be pulled."
                )
            time.sleep(1)
        if not self._forward():
            cause = self.directory.last_log_line("forward")
            raise ClusterError(f"kubectl cannot forward ports: {cause}.")

    def poll(self) -> None:
        """Reopen the tunnel, which drops whenever the network changes."""
        if self._tunnel.poll() is not None and self._is_query_due():
            self._forward()

    def is_busy(self) -> bool:
        if (endpoint := self.directory.endpoint()) and self._is_query_due():
            with suppress(ClusterError, OSError), connect(endpoint) as cluster:
                return cluster.has_active_run()
        return True  # A run that cannot be reached may still be going.

    def release(self) -> None:
        name = self.directory.name
        owned = f"daskclusters/{name}", f"secrets/{name}"
        call(*self._kubectl, "delete", *owned, "--ignore-not-found", "--wait=false")

    @property
    def _kubectl(self) -> list[str]:
        context = [f"--context={self.profile.context}"] if self.profile.context else []
        return ["kubectl", f"--namespace={self.profile.namespace}", *context]

    def _forward(self) -> bool:
        """Bring the scheduler and its dashboard to free ports on this machine's loopback."""
        target, log = f"deployment/{self.directory.name}-scheduler", self.directory.log("forward")
        command = "port-forward", "--address=127.0.0.1", target, f":{_PORT}", f":{_DASHBOARD_PORT}"
        self.directory.set_endpoint(None)
        with log.open("wb") as output:
            self._tunnel = subprocess.Popen(
                [*self._kubectl, *command], stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        while self._tunnel.poll() is None:
            pairs = re.findall(r"Forwarding from (\S+) -> (\d+)", log.read_text())
            if len(near := {int(far): address for address, far in pairs}) == 2:
                address, link = f"tls://{near[_PORT]}", f"http://{near[_DASHBOARD_PORT]}/status"
                try:
                    with connect(self._endpoint(address, link)) as cluster:
                        link, _ = cluster.dashboard_link()  # Only the scheduler knows the secret.
                except (ClusterError, OSError):
                    self._tunnel.terminate()
                    break
                self.directory.set_endpoint(self._endpoint(address, link))
                return True
            time.sleep(0.05)
        return False
