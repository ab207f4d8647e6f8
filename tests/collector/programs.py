"""Runs the real programs that `make test-collector` put into build/, each on free loopback ports."""

import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"
CONFIGS = ROOT / "collector-config"

# Each pytest worker has ports of its own, below those that the system hands out.
_FIRST_PORT = 20_000 + 3_000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
_ports = cycle(range(_FIRST_PORT, _FIRST_PORT + 3_000))


def free_port():
    for port in _ports:
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port


def get(url):
    with urllib.request.urlopen(url, timeout=30) as reply:
        return reply.read().decode()


def until(check, timeout=90):
    """The first true value of `check()`. A server that does not answer yet counts as false."""
    deadline = time.monotonic() + timeout
    while True:
        with suppress(OSError):
            if value := check():
                return value
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)


class Program:
    """A server with an environment of its own, so that no real key or endpoint of the developer's reaches it."""

    def __init__(self, folder, command, env=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.command = [str(part) for part in command]
        self.env = {"PATH": os.environ["PATH"], **{name: str(value) for name, value in (env or {}).items()}}

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        print(self.log[-3000:])  # pytest shows it if the test failed

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def ready(self):
        raise NotImplementedError

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self.command, cwd=self.folder, env=self.env, stdout=log, stderr=log)
        try:
            until(lambda: self.process.poll() is not None or self.ready())
            assert self.process.poll() is None, self.log[-3000:]
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()


def config_flags(*files):
    return [f"--config={CONFIGS / name}" for name in ("base.yaml", "rules.yaml", *files)]


class Collector(Program):
    """Our distribution on the shipped files, set up through their documented variables only."""

    def __init__(self, folder, *files, **env):
        self.ports = {name: free_port() for name in ("GRPC", "HTTP", "METRICS", "HEALTH", "TELEMETRY")}
        self.url = f"http://127.0.0.1:{self.ports['HTTP']}"
        env |= {f"SPANLOOM_{name}_PORT": port for name, port in self.ports.items()}
        super().__init__(folder, [BUILD / "spanloom-collector", *config_flags(*files)], env)

    def ready(self):
        return get(f"http://127.0.0.1:{self.ports['HEALTH']}/")

    def scrape(self, port="METRICS"):
        return get(f"http://127.0.0.1:{self.ports[port]}/metrics")

    def total(self, metric, having="", port="METRICS"):
        """The sum of a metric's series whose labels contain `having`."""
        series = (line.rpartition(" ") for line in self.scrape(port).splitlines())
        return sum(float(value) for key, _, value in series if key.partition("{")[0] == metric and having in key)


class Jaeger(Program):
    def __init__(self, folder):
        otlp, query, query_grpc = (f"127.0.0.1:{free_port()}" for _ in range(3))
        self.otlp_url, self.api = f"http://{otlp}", f"http://{query}/api"
        super().__init__(folder, [BUILD / "jaeger", "--config=jaeger.yaml"], {"OTEL_TRACES_SAMPLER": "always_off"})
        config = {
            "receivers": {"otlp": {"protocols": {"http": {"endpoint": otlp}}}},
            "exporters": {"jaeger_storage_exporter": {"trace_storage": "memory"}},
            "extensions": {
                "jaeger_storage": {"backends": {"memory": {"memory": {"max_traces": 10_000}}}},
                "jaeger_query": {
                    "storage": {"traces": "memory"},
                    "http": {"endpoint": query},
                    "grpc": {"endpoint": query_grpc},
                },
            },
            "service": {
                "extensions": ["jaeger_storage", "jaeger_query"],
                "telemetry": {"metrics": {"level": "none"}},
                "pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"]}},
            },
        }
        (self.folder / "jaeger.yaml").write_text(yaml.safe_dump(config))

    def ready(self):
        return "Everything is ready" in self.log and get(f"{self.api}/services")


class Prometheus(Program):
    """Runs the Compose example's configuration, with other targets and a shorter interval."""

    def __init__(self, folder, collector):
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        flags = ["--config.file=prometheus.yaml", "--storage.tsdb.path=data", "--enable-feature=exemplar-storage"]
        super().__init__(folder, [BUILD / "prometheus", *flags, f"--web.listen-address={address}"])
        config = yaml.safe_load((CONFIGS / "deploy/compose/prometheus.yaml").read_text())
        config["global"]["scrape_interval"] = "500ms"
        config["rule_files"] = [str(CONFIGS / "monitoring/alerts.yaml")]
        targets = [f"127.0.0.1:{collector.ports[name]}" for name in ("METRICS", "TELEMETRY")]
        config["scrape_configs"][0]["static_configs"] = [{"targets": targets}]
        (self.folder / "prometheus.yaml").write_text(yaml.safe_dump(config))

    def ready(self):
        return get(f"{self.url}/-/ready")


class DatadogAgent(Program):
    def __init__(self, folder):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        ports = [f"--port={free_port()}", f"--otlp-http-port={port}", f"--otlp-grpc-port={free_port()}"]
        flags = ["--host=127.0.0.1", "--disable-llmobs-data-forwarding"]
        super().__init__(folder, [BUILD / "ddapm-test-agent", *ports, *flags], {"HOME": folder})

    def ready(self):
        return get(f"{self.url}/test/session/traces")


class Kafka(Program):
    def __init__(self, folder):
        self.address, controller = (f"127.0.0.1:{free_port()}" for _ in range(2))
        java = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", f"{BUILD}/kafka/*"]
        self._java = java
        super().__init__(folder, [*java, "kafka.Kafka", "server.properties"])
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": "data",
            "num.partitions": 8,
            "message.max.bytes": 25_000_000,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "group.initial.rebalance.delay.ms": 0,
        }
        (self.folder / "server.properties").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        self.run(
            "kafka.tools.StorageTool", "format", "--cluster-id=spanloom-tests-cluster", "--config=server.properties"
        )

    def run(self, tool, *arguments):
        done = subprocess.run([*self._java, tool, *arguments], cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def create_topics(self):
        for topic in ("spans", "metrics", "logs"):
            create = (f"--bootstrap-server={self.address}", "--create", f"--topic=spanloom-{topic}")
            self.run("org.apache.kafka.tools.TopicCommand", *create)

    def ready(self):
        host, port = self.address.split(":")
        with socket.create_connection((host, port)):
            return True


class Workbench(Program):
    def __init__(self, folder, db="", **env):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        command = [sys.executable, "-m", "spanloom.cli", "serve", f"--port={port}"]
        super().__init__(folder, command, {"HOME": folder, "SPANLOOM_DB": db} | env)

    def ready(self):
        return "workbench at" in self.log
