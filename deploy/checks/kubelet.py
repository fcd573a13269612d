"""What a kubelet does with a pod, done to this checkout's server in a bubblewrap sandbox.

The process is PID 1, with the pod's user, arguments, environment and mounts, and a read-only root.
The image, the pod's network, its cgroup and its seccomp profile are what is missing.
"""

import base64
import json
import math
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from deploy.checks.cluster import DEPLOY, wait_until

_ROOT = DEPLOY.parent
_UNITS = {"": 1, "m": 1e-3, "Mi": 2**20, "Gi": 2**30}


class Container:
    """A pod's one container. ``host`` stands for the pod's address."""

    def __init__(self, namespace, folder, host):
        self._namespace, self._folder, self._host = namespace, folder, host
        self._pod = namespace.pod()["spec"]
        (self._spec,) = self._pod["containers"]

    def __enter__(self):
        self.sync_volumes()
        entry_point, self.environment = _image()
        self.environment |= {given["name"]: self._value(given) for given in self._spec["env"]}
        reader, writer = os.pipe()
        sandbox = ["bwrap", "--info-fd", str(writer), *self._sandbox()]
        for name, value in self.environment.items():
            sandbox += ["--setenv", name, value]
        with (self._folder / "log").open("w") as log:
            command = [*sandbox, *entry_point, *self._spec["args"]]
            self._process = subprocess.Popen(command, stderr=log, pass_fds=[writer])
        os.close(writer)
        with os.fdopen(reader) as file:
            report = file.read()
        assert report, self.log
        self._pid = json.loads(report)["child-pid"]
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    @property
    def log(self):
        return (self._folder / "log").read_text()

    def address(self, port_name):
        (port,) = (port for port in self._spec["ports"] if port["name"] == port_name)
        return f"{self._host}:{port['containerPort']}"

    def probe(self, kind):
        """Probe once: a new plaintext connection, and only SERVING passes."""
        probe = self._spec[f"{kind}Probe"]
        request = health_pb2.HealthCheckRequest(service=probe["grpc"]["service"])
        with grpc.insecure_channel(f"{self._host}:{probe['grpc']['port']}") as channel:
            try:
                reply = health_pb2_grpc.HealthStub(channel).Check(request, probe["timeoutSeconds"])
            except grpc.RpcError:
                return False
        return reply.status == reply.SERVING

    def start_up(self):
        """Wait for the startup probe to pass, and return None; or return the exit status."""
        probe = self._spec["startupProbe"]
        seconds = probe["periodSeconds"] * probe["failureThreshold"]
        wait_until(lambda: self._process.poll() is not None or self.probe("startup"), seconds)
        return self._process.poll()

    def delete(self):
        """Run the preStop hook and send SIGTERM. Return the exit status, if it is in time."""
        pause = self._spec["lifecycle"]["preStop"]["sleep"]["seconds"]
        time.sleep(pause)
        os.kill(self._pid, signal.SIGTERM)
        return self._process.wait(self._pod["terminationGracePeriodSeconds"] - pause)

    def sync_volumes(self):
        for volume in self._pod["volumes"]:
            folder = self._folder / volume["name"]
            folder.mkdir(exist_ok=True)
            if "emptyDir" not in volume:
                _project(self._files(volume), folder)

    def _files(self, volume):
        if source := volume.get("configMap"):
            found = self._namespace.get("configmap", source["name"])
            files = {name: text.encode() for name, text in found.get("data", {}).items()}
            encoded = found.get("binaryData", {})
        else:
            source, files = volume["secret"], {}
            encoded = self._namespace.get("secret", source["secretName"])["data"]
        files |= {name: base64.b64decode(text) for name, text in encoded.items()}
        return {item["path"]: files[item["key"]] for item in source.get("items", ())} or files

    def _value(self, variable):
        if "value" in variable:
            return variable["value"]
        source = variable["valueFrom"]["resourceFieldRef"]
        kind, name = source["resource"].split(".")
        amount = _quantity(self._spec["resources"][kind][name])
        return str(math.ceil(amount / _quantity(source["divisor"])))

    def _sandbox(self):
        user = self._pod["securityContext"]
        options = ["--unshare-user", "--uid", user["runAsUser"], "--gid", user["runAsGroup"]]
        options += ["--unshare-pid", "--as-pid-1", "--die-with-parent", "--clearenv"]
        options += ["--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev", "--chdir", "/"]
        for mount in self._spec["volumeMounts"]:
            bind = "--ro-bind" if mount.get("readOnly") else "--bind"
            options += [bind, self._folder / mount["name"], mount["mountPath"]]
        system = ("/usr", "/bin", "/lib", "/lib64", "/etc", "/sys")
        for path in (*system, sys.base_prefix, sys.prefix, _ROOT):
            options += ["--ro-bind-try", path, path]
        if self._spec["securityContext"]["readOnlyRootFilesystem"]:
            options += ["--remount-ro", "/"]
        return [str(option) for option in options]


def _image():
    """Return the Dockerfile's entry point and environment, moved onto this checkout."""
    text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")
    lines = dict(re.findall(r"^(ENV|ENTRYPOINT) (.*)", text, re.MULTILINE))
    environment = dict(setting.split("=", 1) for setting in shlex.split(lines["ENV"]))
    environment["PATH"] = str(Path(sys.executable).parent)
    environment["PYTHONPATH"] = f"{_ROOT}:{_ROOT / 'service'}"
    return json.loads(lines["ENTRYPOINT"]), environment


def _project(files, folder):
    """Change all files at once, by swapping the link that each of them goes through."""
    version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    for name, content in files.items():
        (version / name).write_bytes(content)
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").replace(folder / "..data")
    for name in files:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")


def _quantity(text):
    number, unit = re.fullmatch(r"(\d+)(\D*)", text).groups()
    return int(number) * _UNITS[unit]
