"""A real Kubernetes API server on loopback, with its own kubeconfig. It has no nodes."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import time
from pathlib import Path

import trustme
import yaml

DEPLOY = Path(__file__).parents[1]
CHART = DEPLOY / "chart"


class Refused(Exception):
    """Helm or kubectl failed. The text is what it printed."""


class Cluster:
    def __init__(self, folder):
        self._folder = folder
        # Nothing is inherited that could name another cluster.
        self._environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "KUBECONFIG": str(folder / "kubeconfig"),
        }

    def run(self, *command, document=None):
        done = subprocess.run(
            [str(word) for word in command],
            input="" if document is None else json.dumps(document),
            env=self._environment,
            capture_output=True,
            text=True,
            timeout=120,
        )
        if done.returncode:
            raise Refused(done.stdout + done.stderr)
        return done.stdout

    def is_ready(self):
        with contextlib.suppress(Refused):
            return self.run("kubectl", "get", "--raw=/readyz") == "ok"
        return False


class Namespace:
    """A new namespace that enforces the restricted level, and warns of it in templates."""

    def __init__(self, cluster):
        self.name = f"check-{secrets.token_hex(4)}"
        self._cluster = cluster
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        metadata = {"name": self.name, "labels": labels}
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        self.kubectl("create", "serviceaccount", "default")  # A controller would make it.

    def kubectl(self, *arguments, document=None):
        options = (f"--namespace={self.name}", "--warnings-as-errors")
        return self._cluster.run("kubectl", *options, *arguments, document=document)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json"))

    def apply(self, document, *options):
        command = ("apply", "--server-side", "--validate=strict", "--output=json", "--filename=-")
        return json.loads(self.kubectl(*command, *options, document=document))

    def helm(self, *arguments, values=None):
        given = () if values is None else ("--values=-",)
        options = (f"--namespace={self.name}", *given)
        return self._cluster.run("helm", *arguments, *options, document=values)

    def render(self, values, release="bnjax"):
        return list(yaml.safe_load_all(self.helm("template", release, CHART, values=values)))

    def admit(self, manifests):
        """Put manifests through all that the API server checks, and store none."""
        return self.apply(
            {"apiVersion": "v1", "kind": "List", "items": manifests}, "--dry-run=server"
        )

    def pod(self):
        """Return the pod that the installed Deployment would make, with the server's defaults."""
        template = self.get("deployment", "bnjax")["spec"]["template"]
        template["metadata"]["name"] = "bnjax-0"
        return self.apply({"apiVersion": "v1", "kind": "Pod", **template}, "--dry-run=server")


@contextlib.contextmanager
def api_server(folder):
    store, peer, port = _free_ports(3)
    token, authority = secrets.token_hex(16), trustme.CA()
    identity, keys = authority.issue_cert("127.0.0.1"), folder / "server.pem"
    identity.private_key_and_cert_chain_pem.write_to_path(keys)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    (folder / "tokens.csv").write_text(f"{token},checks,checks,system:masters\n")
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.pem"}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "checks", "cluster": server}],
        "users": [{"name": "checks", "user": {"token": token}}],
        "contexts": [{"name": "checks", "context": {"cluster": "checks", "user": "checks"}}],
        "current-context": "checks",
    }
    (folder / "kubeconfig").touch(0o600)
    (folder / "kubeconfig").write_text(json.dumps(config))
    etcd = {
        "data-dir": folder / "etcd",
        "listen-client-urls": f"http://127.0.0.1:{store}",
        "advertise-client-urls": f"http://127.0.0.1:{store}",
        "listen-peer-urls": f"http://127.0.0.1:{peer}",
    }
    api = {
        "etcd-servers": f"http://127.0.0.1:{store}",
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": port,
        "endpoint-reconciler-type": "none",  # The others refuse a loopback address.
        "tls-cert-file": keys,
        "tls-private-key-file": keys,
        "token-auth-file": folder / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-issuer": "https://127.0.0.1",
        "service-account-key-file": keys,
        "service-account-signing-key-file": keys,
    }
    cluster, log = Cluster(folder), folder / "log"
    with _running("etcd", etcd, log), _running("kube-apiserver", api, log) as process:
        wait_until(lambda: process.poll() is not None or cluster.is_ready(), 120)
        assert process.poll() is None, log.read_text()
        yield cluster


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"it did not happen within {seconds} s"
        time.sleep(0.2)


@contextlib.contextmanager
def _running(program, flags, log):
    command = [program, *(f"--{name}={value}" for name, value in flags.items())]
    with log.open("a") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            yield process
        finally:
            process.kill()


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        taken = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in taken]
