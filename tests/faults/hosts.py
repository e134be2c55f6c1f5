"""Hosts in network namespaces, on a bridge of their own that has no route out."""

import contextlib
import shutil
import subprocess
import uuid
from dataclasses import dataclass

import pytest

from tests.processes import Process


def ip(*words):
    subprocess.run(["ip", *words], check=True)


@dataclass(frozen=True)
class Host:
    namespace: str
    address: str
    port: str  # its link's name on the bridge

    def python(self, *words, **options):
        return Process(*words, prefix=["ip", "netns", "exec", self.namespace], **options)


class Network(contextlib.ExitStack):
    """The bridge is in a namespace too, so the machine's own network is never changed."""

    def __init__(self):
        super().__init__()
        self._switch = f"l1dist-{uuid.uuid4().hex[:8]}"
        self._count = 0
        if not shutil.which("ip"):
            pytest.skip("iproute2 is not installed")
        try:
            self._add_namespace(self._switch)
            ip("-n", self._switch, "link", "add", "br0", "up", "type", "bridge")
        except subprocess.CalledProcessError:
            self.close()
            pytest.skip("making network namespaces is not permitted")

    def _add_namespace(self, name):
        ip("netns", "add", name)
        self.callback(ip, "netns", "delete", name)

    def add_host(self):
        self._count += 1
        number = self._count
        host = Host(f"{self._switch}-{number}", f"10.77.0.{number}", f"port{number}")
        self._add_namespace(host.namespace)
        peer = ["peer", "name", "eth0", "netns", host.namespace]
        ip("-n", self._switch, "link", "add", host.port, "type", "veth", *peer)
        ip("-n", self._switch, "link", "set", host.port, "master", "br0", "up")
        ip("-n", host.namespace, "address", "add", f"{host.address}/24", "dev", "eth0")
        ip("-n", host.namespace, "link", "set", "eth0", "up")
        ip("-n", host.namespace, "link", "set", "lo", "up")
        return host

    @contextlib.contextmanager
    def separating(self, *hosts):
        """Drops what these hosts send to each other. Each still reaches all the rest."""
        self._isolate(hosts, "on")
        try:
            yield
        finally:
            self._isolate(hosts, "off")

    def _isolate(self, hosts, state):
        setting = ["type", "bridge_slave", "isolated", state]
        for host in hosts:
            ip("-n", self._switch, "link", "set", host.port, *setting)
