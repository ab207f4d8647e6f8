"""Every shipped configuration is valid, and a gateway admits only those it should."""

import ssl
import subprocess
import urllib.error

import pytest
from collector.programs import BUILD, CONFIGS, config_flags
from collector.traffic import CHAT, post, span, span_request

ADDRESS = "http://127.0.0.1:1"  # `validate` connects to nothing
VARIABLES = {
    **dict.fromkeys(("JAEGER_OTLP_ENDPOINT", "TEMPO_OTLP_ENDPOINT", "SPANLOOM_OTLP_ENDPOINT"), ADDRESS),
    **dict.fromkeys(("DD_API_KEY", "LANGFUSE_AUTH", "LANGSMITH_API_KEY", "SPANLOOM_GATEWAY_TOKEN"), "key"),
    **{"SPANLOOM_TENANT": "acme", "SPANLOOM_TENANT_ENDPOINT": ADDRESS},
}
TENANT = ["features/tenant.yaml", "backends/tenant.yaml"]


def shipped(folder):
    return sorted(f"{folder}/{path.name}" for path in (CONFIGS / folder).iterdir())


def validate(files, env=VARIABLES):
    command = [BUILD / "spanloom-collector", "validate", *config_flags(*files)]
    return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    "files",
    [
        *([name] for name in shipped("backends") if name not in TENANT),
        *([name, "backends/jaeger.yaml"] for name in shipped("features") if name not in TENANT),
        [*TENANT, "backends/jaeger.yaml"],
        shipped("backends") + [name for name in shipped("features") if "kafka-out" not in name],
    ],
    ids=lambda files: files[0] if len(files) < 4 else "all together",
)
def test_each_file_passes_validate(files):
    done = validate(files)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_collector_does_not_start_without_its_rules_or_a_backend():
    command = [BUILD / "spanloom-collector", "validate", "--config=base.yaml", "--config=backends/jaeger.yaml"]
    assert subprocess.run(command, cwd=CONFIGS, env=VARIABLES, capture_output=True).returncode
    assert "forward/kept" in validate([]).stderr


@pytest.mark.parametrize("token", [{}, {"SPANLOOM_GATEWAY_TOKEN": ""}])
def test_a_gateway_does_not_start_without_a_token(token):
    done = validate(["features/gateway.yaml", "backends/jaeger.yaml"], {"JAEGER_OTLP_ENDPOINT": ADDRESS, **token})
    assert done.returncode and "token" in done.stderr


def test_the_base_listens_on_loopback_only(pipe):
    collector, _ = pipe()
    ports = {f"{port:04X}" for port in collector.ports.values()}
    with open("/proc/net/tcp") as v4, open("/proc/net/tcp6") as v6:
        listening = [fields[1] for line in (*v4, *v6) if (fields := line.split())[3] == "0A"]
    assert {each for each in listening if each[-4:] in ports} == {f"0100007F:{port}" for port in ports}


def test_a_gateway_needs_tls_and_its_token(pipe, tmp_path):
    cert, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    openssl = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=gateway -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*openssl.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    env = {"TLS_CERT": cert, "TLS_KEY": key, "GATEWAY_TOKEN": "right", "LISTEN_HOST": "127.0.0.1"}
    collector, backend = pipe("features/gateway.yaml", **{f"SPANLOOM_{name}": value for name, value in env.items()})

    def status(scheme, token, name):
        url = f"{scheme}://127.0.0.1:{collector.ports['HTTP']}/v1/traces"
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            post(url, span_request([span(name, CHAT)]), headers, ssl.create_default_context(cafile=cert))
        except urllib.error.HTTPError as refusal:
            return refusal.code
        except ConnectionError:
            return "closed"
        return 200

    assert status("http", "right", "in the clear") in (400, "closed")
    assert status("https", None, "no token") == status("https", "wrong", "wrong token") == 401
    assert status("https", "right", "admitted") == 200
    assert [each.name for each in backend.wait_for(1)] == ["admitted"]
