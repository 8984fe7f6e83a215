"""A real kube-apiserver and etcd on loopback. With no controller or kubelet, objects are only admitted."""

import json
import os
import secrets
import ssl
import subprocess
from contextlib import ExitStack, closing, suppress
from http.client import HTTPSConnection

from cryptography.hazmat.primitives.asymmetric import rsa

from finer.runtime.children import stop_children
from finer_core.trust.keys import private_pem
from tests.ops.rendering import CHART, merged, output
from tests.services.rig import free_address, wait_for


class ApiServer(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.address, self.token = folder, free_address(), secrets.token_hex()

    def start(self):
        store, peer = f"http://{free_address()}", f"http://{free_address()}"
        (self.folder / "tokens").write_text(f"{self.token},test,test,system:masters\n")
        (self.folder / "accounts.key").write_bytes(private_pem(rsa.generate_private_key(65537, 2048)))
        etcd = {"listen-client-urls": store, "advertise-client-urls": store, "listen-peer-urls": peer}
        etcd |= {"initial-advertise-peer-urls": peer, "initial-cluster": f"default={peer}"}
        server = {
            "etcd-servers": store,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self.address.rpartition(":")[2],
            "endpoint-reconciler-type": "none",
            "cert-dir": ".",
            "token-auth-file": "tokens",
            "authorization-mode": "RBAC",
            "service-cluster-ip-range": "10.96.0.0/24",
            "service-account-issuer": "test",
            "service-account-key-file": "accounts.key",
            "service-account-signing-key-file": "accounts.key",
        }
        processes = [self._spawn("etcd", etcd), self._spawn("kube-apiserver", server)]
        wait_for(lambda: self._is_ready() or any(process.poll() is not None for process in processes))
        assert self._is_ready(), (self.folder / "log").read_text()[-3000:]
        cluster = {"server": f"https://{self.address}", "certificate-authority": "apiserver.crt"}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (self.folder / "kubeconfig").touch(mode=0o600)
        (self.folder / "kubeconfig").write_text(json.dumps(config))

    def call(self, path, body=None):
        """The status and the body of a GET, or of a POST of `body`."""
        context = ssl.create_default_context(cafile=self.folder / "apiserver.crt")
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        with closing(HTTPSConnection(self.address, context=context, timeout=120)) as connection:
            connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            answer = connection.getresponse()
            return answer.status, answer.read().decode()

    def make_restricted_namespace(self, name):
        metadata = {"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        assert self.call("/api/v1/namespaces", {"metadata": metadata})[0] == 201
        assert (
            self.call(f"/api/v1/namespaces/{name}/serviceaccounts", {"metadata": {"name": "default"}})[0]
            == 201
        )

    def install(self, namespace, *values):
        """Install or upgrade the chart, and return its pod templates."""
        flags = ["--kubeconfig", self.folder / "kubeconfig", "--namespace", namespace, "--values", "-"]
        env = {"HOME": str(self.folder), "PATH": os.environ["PATH"]}
        output(
            "helm", "upgrade", "--install", "finer", CHART, *flags, input=json.dumps(merged(*values)), env=env
        )
        _, found = self.call(f"/apis/apps/v1/namespaces/{namespace}/deployments")
        return [deployment["spec"]["template"] for deployment in json.loads(found)["items"]]

    def try_pod(self, namespace, template):
        pod = merged(template, {"metadata": {"name": "trial"}})
        return self.call(f"/api/v1/namespaces/{namespace}/pods?dryRun=All&fieldValidation=Strict", pod)

    def _spawn(self, program, flags):
        command = [program, *(f"--{name}={value}" for name, value in flags.items())]
        with (self.folder / "log").open("ab") as log:
            process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        self.callback(stop_children, [process], seconds=0)
        return process

    def _is_ready(self):
        with suppress(OSError):
            return self.call("/readyz")[0] == 200
