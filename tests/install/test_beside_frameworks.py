"""Agent frameworks hold OpenTelemetry back, and a resolver would sooner take an old framework than fail."""

import sys

import pytest

from support.launch import run


def resolved(tmp_path, *requirements):
    (tmp_path / "in.txt").write_text("\n".join(map(str, requirements)))
    command = sys.executable, "-m", "uv", "pip", "compile", "--python", sys.executable, "--no-annotate", "--no-header"
    return set(run(*command, tmp_path / "in.txt").splitlines())


@pytest.mark.parametrize("extras", ["", "[workbench,postgres]"])
@pytest.mark.parametrize("framework", ["google-adk", "strands-agents", "crewai"])
def test_no_version_changes(tmp_path, wheel, framework, extras):
    alone = resolved(tmp_path, framework)
    assert any(line.startswith("opentelemetry-sdk==") for line in alone)
    assert alone - resolved(tmp_path, framework, f"spanloom{extras} @ {wheel.as_uri()}") == set()
