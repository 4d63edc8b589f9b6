"""A real Ray cluster of two nodes, inside a network namespace that has only loopback."""

import os
import secrets
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

HOST = "127.0.0.2"  # Given 127.0.0.1, Ray looks for a route out to learn another address.
ADDRESS = f"{HOST}:6379"  # Every port is free in a namespace of our own.
# Notice a dead node in seconds, but not a merely busy one.
HEALTH = (
    '{"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 4}'
)


class Cluster:
    def __init__(self, home: Path, unshare: str, nsenter: str, ip: str):
        # Without this file Ray's head asks the clouds' metadata addresses where it is, even with reports off.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        self.home = home
        self.environment = os.environ | {
            "HOME": str(home),
            "XDG_CACHE_HOME": str(home / "cache"),
            "RAY_TMPDIR": str(home),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_memory_monitor_refresh_ms": "0",
            "RAY_enable_worker_prestart": "0",  # Those workers would lack the app's code, and go unused.
            "RAY_prestart_worker_first_driver": "0",
        }
        user = [] if os.geteuid() == 0 else ["--map-root-user"]
        script = f"{ip} link set lo up && echo ready && exec cat"
        self._holder = subprocess.Popen(
            [unshare, *user, "--net", "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.isolated = self._holder.stdout.readline() == b"ready\n"
        self._enter = [nsenter, "--target", str(self._holder.pid), "--net"]
        self._enter += ["--user", "--preserve-credentials"] if user else []
        self.nodes = []

    def popen(self, command, **options):
        """Start a command inside the namespace."""
        assert self.isolated
        return subprocess.Popen([*self._enter, *command], env=self.environment, **options)

    def add_node(self):
        head = ["--head", "--port=6379", "--include-dashboard=false", "--disable-usage-stats", "--no-monitor"]
        role = [f"--address={ADDRESS}"] if self.nodes else [*head, f"--system-config={HEALTH}"]
        ray = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", f"--node-ip-address={HOST}"]
        log = self.home / f"node{len(self.nodes)}.log"
        with log.open("wb") as output:
            sizes = ["--num-cpus=2", "--object-store-memory=80000000", "--include-log-monitor=false"]
            node = self.popen([*ray, *role, *sizes], stdout=output, stderr=output)
        self.nodes.append(node)
        while b"Ray runtime started" not in log.read_bytes():
            assert node.poll() is None, log.read_text()
            time.sleep(0.1)

    def processes(self, node):
        return [root := psutil.Process(node.pid), *root.children(recursive=True)]

    def kill(self, node):
        """As if its machine had lost power."""
        if node.poll() is None:
            for process in self.processes(node):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        node.wait()

    def close(self):
        for node in reversed(self.nodes):
            self.kill(node)
        self._holder.communicate()
