"""Reads the Compose and Kubernetes examples as the processes that they start, with their secrets filled in."""

import re
import subprocess
from typing import NamedTuple

import yaml
from collector.programs import CONFIGS

COMPOSE = CONFIGS / "deploy/compose/compose.yaml"
KUBERNETES = CONFIGS / "deploy/kubernetes.yaml"


class Process(NamedTuple):
    words: list
    env: dict


class Deployment(NamedTuple):
    collectors: list  # the last one sends to the workbench
    setup: Process
    servers: list
    address: str  # of the servers, as the others know it
    ready: str
    alive: str


def make_env_file(folder):
    """Runs the command that the top of compose.yaml gives."""
    command = re.search(r"\(umask.*?> \.env\)", COMPOSE.read_text(), re.DOTALL)[0].replace("\n#", "\n")
    subprocess.run(["sh", "-c", command], cwd=folder, check=True)
    return folder / ".env"


def compose(folder, password):
    secrets = dict(line.split("=") for line in make_env_file(folder).read_text().split())
    secrets["POSTGRES_PASSWORD"] = password
    services = yaml.safe_load(re.sub(r"\$\{(\w+):\?.*?}", lambda found: secrets[found[1]], COMPOSE.read_text()))
    services = services["services"]
    servers = [each for each in services.values() if each.get("command", [""])[0] == "serve"]
    (alias,) = {alias for each in servers for alias in each["networks"]["default"]["aliases"]}
    (setup,) = {name for each in servers for name in each["depends_on"]}
    port, ready = re.search(r"http://127.0.0.1:(\d+)(/\w+)", servers[0]["healthcheck"]["test"][-1]).groups()

    def process(service):
        return Process(service["command"], service["environment"])

    collectors, address = [process(services["collector"])], f"{alias}:{port}"
    return Deployment(collectors, process(services[setup]), [*map(process, servers)], address, ready, "/healthz")


def kubernetes(_, password):
    text = KUBERNETES.read_text()
    objects = {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text)}
    # Only the secrets that the top of the file tells its reader to make.
    secrets = {
        (name, key): password if key == "database-password" else f"{name}/{key}".ljust(64, "x")
        for name, options in re.findall(r"create secret generic (\S+)((?:.*\\\n)*.*)", text)
        for key in re.findall(r"--from-literal=([\w-]+)=", options)
    }

    def process(container):
        env = {}
        for source in container["envFrom"]:
            env |= objects["ConfigMap", source["configMapRef"]["name"]]["data"]
        for variable in container["env"]:
            secret = variable["valueFrom"]["secretKeyRef"]
            env[variable["name"]] = secrets[secret["name"], secret["key"]]
        return Process(container["args"], env)

    workbench, service = (objects[kind, "spanloom-workbench"]["spec"] for kind in ("Deployment", "Service"))
    assert service["selector"] == workbench["template"]["metadata"]["labels"]
    (setup,), (server,) = (workbench["template"]["spec"][key] for key in ("initContainers", "containers"))
    probes = [server[f"{kind}Probe"]["httpGet"] for kind in ("readiness", "liveness", "startup")]
    (port,) = {each["port"] for each in (*probes, *service["ports"])}
    tiers = [each["spec"]["template"]["spec"] for (kind, _), each in objects.items() if kind == "StatefulSet"]
    return Deployment(
        [process(tier["containers"][0]) for tier in tiers],
        process(setup),
        [process(server)] * workbench["replicas"],
        f"spanloom-workbench:{port}",
        probes[0]["path"],
        probes[1]["path"],
    )
