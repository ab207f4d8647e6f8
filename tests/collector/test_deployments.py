"""The Compose and Kubernetes examples, as far as they go with no container engine: their commands run on loopback."""

import json
import shutil
import subprocess
import sys
import threading
import tomllib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle

import httpx
import pytest
from collector.deployments import COMPOSE, compose, kubernetes, make_env_file
from collector.programs import BUILD, CONFIGS, ROOT, Collector, Workbench, config_flags, until
from collector.traffic import CHAT, send, span

from spanloom.semconv import attributes as A
from support.postgres import PASSWORD, running_postgres

SPANLOOM = [sys.executable, "-m", "spanloom.cli"]


@pytest.fixture(params=[compose, kubernetes])
def deployment(request, tmp_path):
    return request.param(tmp_path, PASSWORD)


@contextmanager
def balancer(servers):
    """In place of a Service or a DNS alias. Gives its URL, and the server's number and reply for each request."""
    turns, replies = cycle(enumerate(servers)), []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            (number, server), body = next(turns), self.rfile.read(int(self.headers["Content-Length"]))
            try:
                reply = httpx.post(server.url + self.path, content=body, headers=dict(self.headers), timeout=60)
            except httpx.TransportError:
                return
            replies.append((number, reply.status_code, reply.headers.get("retry-after")))
            self.send_response_only(reply.status_code)
            for name, value in reply.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}", replies
        finally:
            proxy.shutdown()


def test_their_collectors_pass_validate(deployment):
    for words, env in deployment.collectors:
        flags = config_flags(*(word.removeprefix("--config=") for word in words))
        done = subprocess.run([BUILD / "spanloom-collector", "validate", *flags], env=env, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")


def test_their_servers_listen_where_the_collector_sends(deployment):
    words, env = deployment.collectors[-1]
    assert "--config=backends/workbench.yaml" in words
    assert env["SPANLOOM_WORKBENCH_ENDPOINT"] == f"http://{deployment.address}"
    listening = ["serve", "--host=0.0.0.0", f"--port={deployment.address.partition(':')[2]}"]
    assert [server.words for server in deployment.servers] == [listening] * 2


def test_nothing_is_lost_or_doubled_when_the_database_and_a_server_die(deployment, start, tmp_path):
    with running_postgres() as postgres:
        postgres.administer(f"CREATE ROLE spanloom LOGIN PASSWORD '{PASSWORD}'")
        postgres.administer("CREATE DATABASE spanloom OWNER spanloom")

        def here(process):
            address = process.env["SPANLOOM_DB"].replace("@postgres:5432/", f"@127.0.0.1:{postgres.port}/")
            assert "@127.0.0.1:" in address and PASSWORD not in address
            return process.env | {"SPANLOOM_DB": address, "HOME": str(tmp_path)}

        def tasks():
            listed = subprocess.check_output([*SPANLOOM, "traces", "--json"], env=here(deployment.servers[0]))
            return {task["trace_id"]: (task["spans"], task["input_tokens"]) for task in json.loads(listed)}

        def probed(path):
            return [httpx.get(server.url + path, timeout=60).status_code for server in servers]

        # Each pod runs this, so two may meet on an empty database.
        setups = [subprocess.Popen([*SPANLOOM, *deployment.setup.words], env=here(deployment.setup)) for _ in range(2)]
        assert [setup.wait() for setup in setups] == [0, 0]
        servers = [start(Workbench, **here(server)) for server in deployment.servers]
        assert probed(deployment.ready) == [200, 200] and probed("/") == [401, 401]
        roots = [span("invoke_agent", {A.OPERATION: "invoke_agent"}) for _ in range(10)]

        with balancer(servers) as (url, replies):
            env = deployment.collectors[-1].env | {"SPANLOOM_WORKBENCH_ENDPOINT": url}
            env |= dict.fromkeys(("SPANLOOM_LISTEN_HOST", "SPANLOOM_METRICS_HOST"), "127.0.0.1")
            collector = start(Collector, "backends/workbench.yaml", **env)
            send(collector, [span("chat", CHAT, parent=root) for root in roots])
            until(lambda: replies)
            send(collector, roots[:5])
            until(lambda: replies[1:])
            assert replies == [(0, 200, None), (1, 200, None)]

            postgres.crash()
            send(collector, [*(span("chat", CHAT, parent=root) for root in roots), *roots[5:]])
            until(lambda: replies[2:])
            assert replies[2] == (0, 503, "1")
            assert probed(deployment.ready) == [503, 503] and probed(deployment.alive) == [200, 200]
            servers[1].kill()
            postgres.start()
            until(lambda: replies[-1] == (0, 200, None))
        assert tasks() == {root.trace_id.hex(): (3, 200) for root in roots}
        assert not any(PASSWORD in program.log for program in (*servers, collector))


def test_the_image_is_built_from_all_that_the_wheel_needs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = [project["project"]["readme"], *project["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"]]
    kept = (CONFIGS / "deploy/workbench.Dockerfile.dockerignore").read_text().split()
    assert {f"!{path.partition('/')[0]}" for path in needed} <= set(kept)


def test_compose_takes_the_file_and_does_not_start_without_its_secrets(tmp_path):
    if not (program := shutil.which("docker-compose")):
        pytest.skip("docker-compose is not installed")

    def config(env_file):
        command = [program, "--file", COMPOSE, "--env-file", env_file, "config", "--format=json"]
        return subprocess.run(command, env={"HOME": str(tmp_path)}, capture_output=True, text=True)

    (tmp_path / "empty").touch()
    assert "see the top of compose.yaml" in config(tmp_path / "empty").stderr
    services = json.loads(config(make_env_file(tmp_path)).stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert (
        services["workbench-2"]["environment"]["PGPASSWORD"] == services["postgres"]["environment"]["POSTGRES_PASSWORD"]
    )
    assert services["workbench-2"]["build"]["context"] == str(ROOT)
